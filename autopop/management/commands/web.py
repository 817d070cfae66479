from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from autopop.server import launcher
from autopop.server.installation import Installation, set_up_django
from autopop.server.supervisor import Supervisor, until_interrupted


class Command(BaseCommand):
    help = "Runs only the web server, on the database in DATABASE_URL."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        launcher.Listener.add_arguments(parser)

    def handle(self, *, host: str, port: int, **options: Any) -> None:
        with until_interrupted(), Installation("web") as installation:
            installation.load_keys()
            listener = launcher.Listener(host, port)
            set_up_django()
            from autopop.teams.accounts import first_admin_path  # This needs Django to be set up.

            installation.open_database()
            admin_path = first_admin_path()
            with Supervisor([launcher.web_server(listener)]) as supervisor:
                supervisor.run(until=listener.is_healthy)
                listener.announce(admin_path)
                supervisor.run()
