"""Writes the database, as it was at one moment, to one file."""

from pathlib import Path

from django.conf import settings
from django.core.management import CommandError
from django.db import connection, transaction
from django.db.migrations.recorder import MigrationRecorder

from autopop.db import clock
from autopop.maintenance.backups import archive, client
from autopop.server import database, key_check, keys


@transaction.atomic
def write(path: Path, *, with_key: bool, overwrite: bool) -> None:
    with connection.cursor() as cursor:
        # The manifest and the dump share one snapshot, which lasts as long as this transaction.
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        cursor.execute("SELECT pg_export_snapshot()")
        (snapshot,) = cursor.fetchone()
    if database.is_blank():
        raise CommandError("The database is empty. Check AUTOPOP_DATA_DIR or DATABASE_URL.")
    key, digest = settings.ENCRYPTION_KEY, key_check.stored()
    if with_key and (not key or digest not in (None, key_check.digest(key))):
        raise CommandError(f"Set {keys.ENCRYPTION_KEY} to the database's key, or add --without-key.")
    manifest = archive.Manifest(
        taken_at=clock.now(),
        migrations=sorted(MigrationRecorder(connection).applied_migrations()),
        key_digest=digest,
        encryption_key=key if with_key else None,
    )
    with archive.writing(path, manifest, overwrite=overwrite) as dump:
        client.dump(dump, snapshot=snapshot)
