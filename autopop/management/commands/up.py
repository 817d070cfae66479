from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from autopop.server import installation, launcher, supervisor
from autopop.teams.accounts import first_admin_path


class Command(BaseCommand):
    help = "Runs the database, the web server and the workers, until Ctrl-C or SIGTERM."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        launcher.Listener.add_arguments(parser)
        parser.add_argument("--demo", action="store_true", help="add a demo team and send it made-up traffic")

    def handle(self, *, host: str, port: int, demo: bool, **options: Any) -> None:
        with supervisor.until_interrupted(), installation.for_up(meanwhile=launcher.load_web) as postgres:
            listener = launcher.Listener(host, port)
            admin_path = first_admin_path()
            services = [*launcher.web_servers(listener), *launcher.clusters()]
            with supervisor.Supervisor(services, database=launcher.database(postgres)) as children:
                children.tend(until=listener.is_healthy)
                launcher.announce(listener, admin_path)
                if demo:
                    children.services.append(launcher.demo(listener))
                children.tend()
