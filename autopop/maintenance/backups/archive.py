"""A backup's file: a zip of a manifest and pg_dump's output."""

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
from django.core.management import CommandError

MANIFEST, DUMP = "manifest.json", "database.dump"


class Manifest(msgspec.Struct):
    taken_at: datetime
    migrations: list[tuple[str, str]]
    key_digest: str | None
    encryption_key: str | None


@contextmanager
def writing(path: Path, manifest: Manifest, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """Yields the place for the dump. The file gets its name only when it is whole and on the disk."""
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
def reading(path: Path) -> Iterator[tuple[Manifest, IO[bytes]]]:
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
