"""Gives a command its keys and its database for as long as it runs."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import django
import platformdirs
from django.conf import settings
from django.db import connections

from autopop.errors import LaunchError
from autopop.server import database, keys, tuning
from autopop.server.postgres import PrivatePostgres, try_lock

SERVICE_COMMANDS = {"up", "web", "worker"}
WORKER_COMMANDS = {"up", "worker"}
# These go past any pooler, because they change their session's settings.
DIRECT_COMMANDS = {"backup", "restore", "migrate", "dbshell"}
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


def data_folder() -> Path:
    """Returns the folder that holds the private database and the keys."""
    default = "/var/lib/autopop" if os.geteuid() == 0 else platformdirs.user_data_dir("autopop")
    return Path(os.environ.get("AUTOPOP_DATA_DIR") or default).expanduser().resolve()


@dataclass(frozen=True)
class LockHolder:
    """Is written into the lock's file, for the processes that find the lock taken."""

    command: str
    pid: int
    has_private_database: bool
    is_ready: bool = False

    def __str__(self) -> str:
        return f"`autopop {self.command}` (process {self.pid})"


class FolderLock:
    """Held by the process that may start the private database and write the keys."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = os.fdopen(os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
        # A fork that kept the file open would keep the lock after this process had died.
        os.register_at_fork(after_in_child=self._file.close)

    def close(self) -> None:
        self._file.close()

    def try_acquire(self, holder: LockHolder) -> bool:
        """Takes the lock if it is free. Its holder may call this again, to update what others are told."""
        if taken := try_lock(self._file.fileno()):
            os.ftruncate(self._file.fileno(), 0)
            os.pwrite(self._file.fileno(), json.dumps(asdict(holder)).encode(), 0)
        return taken

    def holder(self) -> LockHolder | None:
        try:
            return LockHolder(**json.loads(os.pread(self._file.fileno(), 4096, 0)))
        except ValueError:
            return None  # The holder is writing the file.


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
        self._folder = data_folder()
        self._holder = LockHolder(
            command, os.getpid(), has_private_database=not os.environ.get("DATABASE_URL")
        )
        self._lock: FolderLock | None = None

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
        """Checks and migrates the database. Returns the private server, if this process has started it."""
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
        if self._command in DIRECT_COMMANDS | WORKER_COMMANDS and not database.has_own_sessions():
            raise database.no_own_sessions(f"`autopop {self._command}`")
        if self._command in DIRECT_COMMANDS:
            database.connect_directly()
        if self._command not in SCHEMA_COMMANDS:
            if self._lock or self._command in SERVICE_COMMANDS or database.is_blank():
                database.migrate()
            keys.check_against_database(settings.ENCRYPTION_KEY)
        if self._lock and self._command == "up":
            self._lock.try_acquire(replace(self._holder, is_ready=True))
        return postgres if self._lock else None

    def _lock_or_join_up(self) -> FolderLock | None:
        """Waits until the lock is free and returns it, or until a running `up` is ready and returns None."""
        lock, reported = self.enter_context(closing(FolderLock(self._folder))), None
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
