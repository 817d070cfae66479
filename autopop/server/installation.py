"""Gives a command its database and keys for as long as it runs."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from django.conf import settings
from django.db import connections
from django_q.conf import Conf

from autopop.server import database, datafolder, key_check, keys
from autopop.server.errors import LaunchError
from autopop.server.postgres import PrivatePostgres

log = logging.getLogger(__name__)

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


@contextmanager
def for_up(*, meanwhile: Callable[[], None]) -> Iterator[PrivatePostgres | None]:
    """Owns the data folder, and yields the private server unless DATABASE_URL names another."""
    folder = datafolder.path()
    with ExitStack() as stack:
        with _explaining_access(folder):
            lock = stack.enter_context(datafolder.Lock(folder))
            me = datafolder.Owner("up", os.getpid(), has_private_database=not _has_database_url())
            for owner in _owners_until_taken(lock, me):
                if owner.command == "up":
                    raise LaunchError(
                        f"{owner} is already running on {folder}. "
                        "Stop it first, or set AUTOPOP_DATA_DIR to another folder."
                    )
            keys.store_missing(folder)
            _use_keys(folder)
            keys.require()
            postgres = (
                stack.enter_context(_private_server(folder, meanwhile)) if me.has_private_database else None
            )
            database.check_server()
            database.migrate()
            key_check.require(settings.ENCRYPTION_KEY)
            lock.try_to_take(replace(me, is_ready=True))
        yield postgres


@contextmanager
def for_role(role: str) -> Iterator[None]:
    """For `web` and `worker`, which use DATABASE_URL or join a running `up`."""
    if _has_database_url():
        keys.require()
        database.check_server()
        database.migrate()
        key_check.require(settings.ENCRYPTION_KEY)
        yield
    else:
        with _private_database(role, may_start=False):
            yield


@contextmanager
def for_command(command: str) -> Iterator[None]:
    if _has_database_url():
        _use_keys(datafolder.path())
        database.check_server()
        if command not in SCHEMA_COMMANDS:
            if database.is_blank():
                database.migrate()
            key_check.require(settings.ENCRYPTION_KEY)
        yield
    else:
        with _private_database(command, may_start=True):
            yield


@contextmanager
def _private_database(command: str, *, may_start: bool) -> Iterator[None]:
    """Uses the server of a running `up`, or else starts one for the time being."""
    folder = datafolder.path()
    with ExitStack() as stack:
        with _explaining_access(folder):
            lock = stack.enter_context(datafolder.Lock(folder))
            if _join_up(lock, command):
                _use_keys(folder)
                _use_server(PrivatePostgres(folder))
                database.check_server()
            elif may_start:
                keys.store_missing(folder)
                _use_keys(folder)
                stack.enter_context(_private_server(folder))
                database.check_server()
                if command not in SCHEMA_COMMANDS:
                    database.migrate()
            else:
                raise LaunchError(
                    f"`autopop {command}` needs a running database. Set DATABASE_URL, or run `autopop up`."
                )
        if command not in SCHEMA_COMMANDS:
            key_check.require(settings.ENCRYPTION_KEY)
        yield


def _join_up(lock: datafolder.Lock, command: str) -> bool:
    """Waits until `up` is ready (true) or the lock is ours (false)."""
    for owner in _owners_until_taken(lock, datafolder.Owner(command, os.getpid(), has_private_database=True)):
        if not owner.has_private_database:
            raise LaunchError(f"{owner} runs on a DATABASE_URL. Set the same one for this command.")
        if owner.is_ready:
            return True
    return False


def _owners_until_taken(lock: datafolder.Lock, me: datafolder.Owner) -> Iterator[datafolder.Owner]:
    reported = None
    while not lock.try_to_take(me):
        if owner := lock.owner():
            yield owner
            if owner != reported:
                log.info("Waiting for %s, which is using the data folder.", owner)
                reported = owner
        time.sleep(0.1)


@contextmanager
def _private_server(folder: Path, meanwhile: Callable[[], None] = lambda: None) -> Iterator[PrivatePostgres]:
    with PrivatePostgres(folder, meanwhile=meanwhile) as postgres:
        _use_server(postgres)
        try:
            yield postgres
        finally:
            connections.close_all()


def _use_server(postgres: PrivatePostgres) -> None:
    """Lets child processes find the server, and `dbshell` find psql."""
    os.environ["DATABASE_URL"] = postgres.url
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(postgres.program_folder)])


def _use_keys(folder: Path) -> None:
    keys.load_stored(folder)
    # django-q2 copied the key when it was imported.
    settings.SECRET_KEY = Conf.SECRET_KEY = os.environ.get(keys.SECRET_KEY) or settings.SECRET_KEY
    settings.ENCRYPTION_KEY = os.environ.get(keys.ENCRYPTION_KEY, "")


def _has_database_url() -> bool:
    return bool(os.environ.get("DATABASE_URL"))


@contextmanager
def _explaining_access(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LaunchError(
            f"Cannot use the data folder {folder}: {error}. "
            "Run as the user who owns it, or set AUTOPOP_DATA_DIR to another folder."
        ) from None
