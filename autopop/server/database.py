"""Connects to the database, checks that it can hold autopop's data, and migrates it."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any

import psycopg
from django.conf import settings
from django.core.management import call_command
from django.db import Error, connection
from django.db.migrations.executor import MigrationExecutor
from psycopg.conninfo import conninfo_to_dict

from autopop.errors import LaunchError
from autopop.server.programs import OLDEST_VERSION

MIGRATION_LOCK = int.from_bytes(b"autopop")
DIRECT_URL = "AUTOPOP_DIRECT_DATABASE_URL"
ADDRESS_PARTS = {"NAME": "dbname", "USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}


def django_settings(url: str, *, variable: str = "DATABASE_URL") -> dict[str, Any]:
    """Returns an entry for DATABASES. It has no pool, because forks would share the pool's connections."""
    try:
        options = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        options = {}  # The error's message can quote the password.
    if not options.get("dbname"):
        raise LaunchError(f"{variable} must look like postgres://USER:PASSWORD@HOST:5432/DATABASE.")
    address = {setting: options.pop(part, "") for setting, part in ADDRESS_PARTS.items()}
    if sys.platform == "darwin":
        options.setdefault("gssencmode", "disable")  # Looking for a Kerberos ticket crashes a fork there.
    return {
        "ENGINE": "autopop.db.backend",
        **address,
        "OPTIONS": {"connect_timeout": 10, **options},
        "CONN_MAX_AGE": None,
        "CONN_HEALTH_CHECKS": True,
    }


def connect_directly() -> None:
    """From now on this thread goes past any pooler, as LISTEN and a session's locks and settings must."""
    if (direct := connection.settings_dict | settings.DIRECT_DATABASE) != connection.settings_dict:
        connection.close()
        connection.settings_dict = direct


@contextmanager
def _directly() -> Iterator[None]:
    usual = connection.settings_dict
    connect_directly()
    try:
        yield
    finally:
        connection.close()
        connection.settings_dict = usual


def _direct_copy() -> Any:
    """Another connection to the database, which goes past any pooler and is not yet open."""
    copy = connection.copy()
    copy.settings_dict |= settings.DIRECT_DATABASE
    return copy


@contextmanager
def try_lock(name: str) -> Iterator[bool]:
    """Holds a lock across transactions, unless another process has it. Yields whether it does."""
    with closing(_direct_copy()) if settings.DIRECT_DATABASE else nullcontext(connection) as session:
        with session.cursor() as cursor:
            cursor.execute("SELECT pg_try_advisory_lock(hashtextextended(%s, 0))", [name])
            (is_taken,) = cursor.fetchone()
        try:
            yield is_taken
        finally:
            if is_taken:
                with suppress(Error), session.cursor() as cursor:  # A lost connection has released it.
                    cursor.execute("SELECT pg_advisory_unlock(hashtextextended(%s, 0))", [name])


def has_own_sessions() -> bool:
    """Whether a direct connection keeps its session, which a pooler in transaction mode gives to others."""

    def session_of(client: psycopg.Connection[Any]) -> int:
        return int(client.execute("SELECT pg_backend_pid()").fetchall()[0][0])

    params = _direct_copy().get_connection_params() | {"autocommit": True}
    try:
        with psycopg.connect(**params) as first:
            if (session := session_of(first)) == first.info.backend_pid:
                return True  # There is no pooler.
            with psycopg.connect(**params) as second, second.transaction():
                return session_of(second) != session and all(session_of(first) == session for _ in range(10))
    except psycopg.OperationalError as error:
        variable = DIRECT_URL if settings.DIRECT_DATABASE else "DATABASE_URL"
        raise LaunchError(f"Cannot reach the database. Check {variable} and its server.\n{error}") from None


def no_own_sessions(purpose: str) -> LaunchError:
    return LaunchError(
        f"{purpose} needs a session of its own, which a pooler in transaction mode does not give. "
        f"Set {DIRECT_URL} to the address of PostgreSQL itself."
    )


def check_server() -> None:
    try:
        with psycopg.connect(**connection.get_connection_params()) as server:
            version = server.info.server_version // 10_000
            encoding = server.info.parameter_status("server_encoding")
            has_icu = server.execute("SELECT FROM pg_collation WHERE collname = 'und-x-icu'").rowcount > 0
    except psycopg.OperationalError as error:
        raise LaunchError(f"Cannot reach the database. Check DATABASE_URL and its server.\n{error}") from None
    if version < OLDEST_VERSION:
        raise LaunchError(f"The database runs PostgreSQL {version}. Upgrade it to {OLDEST_VERSION} or newer.")
    if encoding != "UTF8":
        raise LaunchError(
            f"The database's encoding is {encoding}, and autopop needs UTF8. Make one with: "
            "CREATE DATABASE autopop ENCODING 'UTF8' TEMPLATE template0"
        )
    if not has_icu:
        raise LaunchError(
            'The database lacks the collation "und-x-icu", which text matching needs. '
            "Use a PostgreSQL that was built with ICU, as the usual packages are."
        )


def is_blank() -> bool:
    return "django_migrations" not in connection.introspection.table_names()


def is_migrated() -> bool:
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())


def migrate() -> None:
    """Brings the schema up to date. Any number of processes may call this at once."""
    if not has_own_sessions():
        with closing(connection):
            if not is_migrated():
                raise no_own_sessions("Migrating the database")
        return
    with _directly():  # Leaving it closes the connection, which releases the lock.
        with connection.cursor() as cursor:
            # The lock is polled, because a blocked query would deadlock with CREATE INDEX CONCURRENTLY.
            while not cursor.execute("SELECT pg_try_advisory_lock(%s)", [MIGRATION_LOCK]).fetchone()[0]:
                time.sleep(0.1)
        call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
