"""Gives a command its keys and its database for as long as it runs."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import django
from django.conf import settings
from django.db import connections

from autopop.server import database, datafolder, keys, tuning
from autopop.server.errors import LaunchError
from autopop.server.postgres import PrivatePostgres

SERVICE_COMMANDS = {"up", "web", "worker"}
# These take the database as it is: it is not migrated for them, and its key is not checked.
SCHEMA_COMMANDS = {
    "accept_new_key",
    "backup",
    "dbshell",
    "migrate",
    "restore",
    "showmigrations",
    "sqlmigrate",
}


class Installation(ExitStack):
    """Call `load_keys`, then `set_up_django`, then `open_database`. Leaving the block releases everything.

    The settings read the keys from the environment, which is why those come first.

    `up` always locks the data folder. Without DATABASE_URL, another command uses the private database of a
    running `up`. If there is none, it locks the folder and starts that database, except that `web` and
    `worker` refuse to.
    """

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command
        self._folder = datafolder.path()
        self._holder = datafolder.LockHolder(
            command, os.getpid(), has_private_database=not os.environ.get("DATABASE_URL")
        )
        self._lock: datafolder.Lock | None = None

    def load_keys(self) -> None:
        is_web_or_worker = self._command in ("web", "worker")
        with self._explaining_os_errors():
            if self._command == "up" or self._holder.has_private_database:
                self._lock = self._lock_or_join_up()
            if self._lock and is_web_or_worker:
                raise LaunchError(
                    f"`autopop {self._command}` needs a running database. "
                    "Set DATABASE_URL, or run `autopop up`."
                )
            if self._lock:
                keys.generate_missing(self._folder)
            # Processes on several machines must share their keys, so they take none from a local folder.
            if self._holder.has_private_database or not is_web_or_worker:
                keys.load_stored(self._folder)
        if self._command in SERVICE_COMMANDS:
            keys.require()

    def open_database(self, *, during_initdb: Callable[[], None] = lambda: None) -> PrivatePostgres | None:
        """Checks and migrates the database. Returns the private server, unless DATABASE_URL names another."""
        postgres = None
        if self._holder.has_private_database:
            postgres = PrivatePostgres(self._folder, during_initdb=during_initdb)
            with self._explaining_os_errors():
                if self._lock:
                    self.enter_context(postgres)
                    self.callback(connections.close_all)
                # Child processes find the server by the first, and `dbshell` finds psql by the second.
                os.environ["DATABASE_URL"] = postgres.url
                os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(postgres.program_folder)])
        database.check_server()
        if self._command not in SCHEMA_COMMANDS:
            if self._lock or self._command in SERVICE_COMMANDS or database.is_blank():
                database.migrate()
            keys.check_against_database(settings.ENCRYPTION_KEY)
        if self._lock and self._command == "up":
            self._lock.try_acquire(replace(self._holder, is_ready=True))
        return postgres

    def _lock_or_join_up(self) -> datafolder.Lock | None:
        """Waits until the lock is free and returns it, or until a running `up` is ready and returns None."""
        lock, reported = self.enter_context(datafolder.Lock(self._folder)), None
        while not lock.try_acquire(self._holder):
            if holder := lock.holder():
                if holder.command == self._command == "up":
                    raise LaunchError(
                        f"{holder} is already running on {self._folder}. "
                        "Stop it first, or set AUTOPOP_DATA_DIR to another folder."
                    )
                if not holder.has_private_database:
                    raise LaunchError(f"{holder} runs on a DATABASE_URL. Set the same one for this command.")
                if holder.is_ready:
                    return None
                if holder != reported:
                    print(f"Waiting for {holder}, which is using the data folder.", file=sys.stderr)
                    reported = holder
            time.sleep(0.1)
        return lock

    @contextmanager
    def _explaining_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LaunchError(
                f"Cannot use the data folder {self._folder}: {error}. "
                "Run as the user who owns it, or set AUTOPOP_DATA_DIR to another folder."
            ) from None


def set_up_django() -> None:
    with tuning.long_lived_objects():
        django.setup()
