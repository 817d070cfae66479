from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from autopop.maintenance.backups import backup
from autopop.server import supervisor


class Command(BaseCommand):
    help = "Writes all data and the encryption key to one file. The installation may be running."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--without-key", action="store_true", help="leave the encryption key out")
        parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")

    def handle(self, *, file: Path, without_key: bool, overwrite: bool, **options: Any) -> None:
        supervisor.interrupt_on_signals()  # Then SIGTERM removes the partial file too.
        try:
            backup.write(file, with_key=not without_key, overwrite=overwrite)
        except OSError as error:
            raise CommandError(f"Cannot write {file}: {error.strerror}.") from None
        self.stdout.write(
            f"Wrote {file}. It is not encrypted, and holds every team's conversations and data."
        )
        if without_key:
            self.stdout.write("It lacks the encryption key. Keep that elsewhere: provider keys need it.")
        else:
            self.stdout.write("It also holds the encryption key, so its reader can read your provider keys.")
