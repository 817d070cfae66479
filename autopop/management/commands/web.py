from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from autopop.server import installation, launcher, supervisor
from autopop.teams.accounts import first_admin_path


class Command(BaseCommand):
    help = "Runs only the web server, on the database in DATABASE_URL."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        launcher.Listener.add_arguments(parser)

    def handle(self, *, host: str, port: int, **options: Any) -> None:
        with supervisor.until_interrupted(), installation.for_role("web"):
            listener = launcher.Listener(host, port)
            admin_path = first_admin_path()
            with supervisor.Supervisor(launcher.web_servers(listener)) as children:
                children.tend(until=listener.is_healthy)
                launcher.announce(listener, admin_path)
                children.tend()
