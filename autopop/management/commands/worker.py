from typing import Any

from django.core.management import BaseCommand

from autopop.server import launcher
from autopop.server.installation import Installation, set_up_django
from autopop.server.supervisor import Supervisor, until_interrupted


class Command(BaseCommand):
    help = "Runs only the workers, on the database in DATABASE_URL."
    requires_system_checks = ()

    def handle(self, **options: Any) -> None:
        with until_interrupted(), Installation("worker") as installation:
            installation.load_keys()
            set_up_django()
            installation.open_database()
            with Supervisor(launcher.clusters()) as supervisor:
                print("autopop's workers are starting.", flush=True)
                supervisor.run()
