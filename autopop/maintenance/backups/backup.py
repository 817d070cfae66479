"""Writes and reads a backup's file: a zip of a manifest and of pg_dump's output."""

import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import msgspec
from django.conf import settings
from django.core.management import CommandError
from django.db import connection, transaction
from django.db.migrations.recorder import MigrationRecorder

from autopop.db import clock
from autopop.maintenance.backups import pg_tools
from autopop.server import database, keys

MANIFEST, DUMP = "manifest.json", "database.dump"


class Manifest(msgspec.Struct):
    taken_at: datetime
    migrations: list[tuple[str, str]]
    key_digest: str | None
    encryption_key: str | None


@transaction.atomic
def write(path: Path, *, with_key: bool, overwrite: bool) -> None:
    """Writes the database as it was at one moment."""
    with connection.cursor() as cursor:
        # The manifest and the dump share one snapshot, which lasts as long as this transaction.
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        cursor.execute("SELECT pg_export_snapshot()")
        (snapshot,) = cursor.fetchone()
    if database.is_blank():
        raise CommandError("The database is empty. Check AUTOPOP_DATA_DIR or DATABASE_URL.")
    key, digest = settings.ENCRYPTION_KEY, keys.stored_digest()
    if with_key and (not key or digest not in (None, keys.digest(key))):
        raise CommandError(f"Set {keys.ENCRYPTION_KEY} to the database's key, or add --without-key.")
    manifest = Manifest(
        taken_at=clock.now(),
        migrations=sorted(MigrationRecorder(connection).applied_migrations()),
        key_digest=digest,
        encryption_key=key if with_key else None,
    )
    with _new_archive(path, manifest, overwrite=overwrite) as dump:
        pg_tools.dump(dump, snapshot=snapshot)


@contextmanager
def _new_archive(path: Path, manifest: Manifest, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """Yields a stream for the dump. The file gets its name only when it is complete and on the disk."""
    _check_target(path, overwrite)
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".partial")
    try:
        with os.fdopen(handle, "wb") as file:
            with ZipFile(file, "w") as archive:
                archive.writestr(MANIFEST, msgspec.json.encode(manifest))
                with archive.open(DUMP, "w", force_zip64=True) as dump:
                    yield dump
            file.flush()
            os.fsync(file)
        _check_target(path, overwrite)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextmanager
def read(path: Path) -> Iterator[tuple[Manifest, IO[bytes]]]:
    """Yields the manifest and the dump, once every byte has passed its checksum."""
    with path.open("rb") as file:
        try:
            archive = ZipFile(file)
            if archive.testzip():
                raise BadZipFile
            manifest = msgspec.json.decode(archive.read(MANIFEST), type=Manifest)
            dump = archive.open(DUMP)
        except (BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError, zlib.error):
            raise CommandError(
                f"{path} is damaged, or was not made by `autopop backup`. Try another copy."
            ) from None
        yield manifest, dump


def _check_target(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file():
        raise CommandError(f"{path} is not an ordinary file. Name a file to write.")
    if path.exists() and not overwrite:
        raise CommandError(f"{path} exists. Choose another name, or add --overwrite.")
