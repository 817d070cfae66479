from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from autopop.maintenance.backups import restore


class Command(BaseCommand):
    help = "Loads a backup into a stopped installation, wholly or not at all."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--replace", action="store_true", help="drop every table that the database holds")
        key = parser.add_mutually_exclusive_group()
        key.add_argument("--key-file", type=Path, help="the encryption key of a backup made --without-key")
        key.add_argument("--lost-key", action="store_true", help="go on without the backup's encryption key")

    def handle(self, *, file: Path, replace: bool, key_file: Path | None, lost_key: bool, **_: Any) -> None:
        try:
            key = key_file.read_text().strip() if key_file else None
            manifest = restore.load(file, replace=replace, given_key=key, key_is_lost=lost_key)
        except OSError as error:
            raise CommandError(f"Cannot read {error.filename or file}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise CommandError(f"{key_file} is not a text file. Name the file that holds the key.") from None
        self.stdout.write(f"Restored the backup of {manifest.taken_at:%Y-%m-%d %H:%M} UTC.")
        if lost_key and not manifest.encryption_key:
            self.stdout.write("Provider keys and alert channels' addresses must be typed again.")
        else:
            self.stdout.write("Its stored secrets now use this installation's encryption key.")
