from typing import Any

from django.core.management import BaseCommand

from autopop.server import installation, launcher, supervisor


class Command(BaseCommand):
    help = "Runs only the workers, on the database in DATABASE_URL."
    requires_system_checks = ()

    def handle(self, **options: Any) -> None:
        with (
            supervisor.until_interrupted(),
            installation.for_role("worker"),
            supervisor.Supervisor(launcher.clusters()) as children,
        ):
            print("autopop's workers are starting.", flush=True)
            children.tend()
