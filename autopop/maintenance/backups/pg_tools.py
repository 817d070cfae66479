"""Runs pg_dump and pg_restore."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread
from typing import IO, Any

from django.conf import settings
from django.core.management import CommandError
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from autopop.server import programs


def dump(target: IO[bytes], *, snapshot: str) -> None:
    conninfo = conninfo_to_dict(settings.DIRECT_DATABASE_URL or settings.DATABASE_URL)
    # The password goes in the environment, because anyone on the machine can read a command line.
    password = conninfo.pop("password", None)
    conninfo.pop("sslpassword", None)
    environment = {**os.environ, **({"PGPASSWORD": str(password)} if password else {})}
    options = ["--format=custom", "--no-password", f"--snapshot={snapshot}"]
    options.append(f"--dbname={make_conninfo('', **conninfo)}")
    with _running("pg_dump", options, env=environment, stdin=subprocess.DEVNULL) as (_, output):
        shutil.copyfileobj(output, target)


@contextmanager
def restore_script(dump: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yields the SQL that rebuilds a dump, for any role on any server."""
    left_out = ["owner", "privileges", "comments", "tablespaces", "publications", "subscriptions"]
    options = ["--file=-", *(f"--no-{each}" for each in left_out)]
    with _running("pg_restore", options, stdin=subprocess.PIPE) as (pipe, output):
        Thread(target=_feed, args=[dump, pipe], daemon=True).start()
        yield output


def _feed(dump: IO[bytes], pipe: IO[bytes]) -> None:
    # If either end stops early, pg_restore's exit code says so.
    with suppress(OSError, ValueError), pipe:
        shutil.copyfileobj(dump, pipe)


@contextmanager
def _running(name: str, options: list[str], **popen: Any) -> Iterator[tuple[Any, Any]]:
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen([_find(name), *options], stdout=subprocess.PIPE, stderr=errors, **popen)
        try:
            yield process.stdin, process.stdout
            if process.wait():
                errors.seek(0)
                raise CommandError(f"{name} failed:\n{os.fsdecode(errors.read()).strip()}")
        finally:
            process.kill()
            process.wait()


def _find(name: str) -> str:
    newest_first = [str(folder) for _, folder in sorted(programs.installed().items(), reverse=True)]
    if found := shutil.which(name, path=os.pathsep.join([*newest_first, *os.get_exec_path()])):
        return found
    raise CommandError(f"{name} was not found. Install PostgreSQL's client, no older than the server.")
