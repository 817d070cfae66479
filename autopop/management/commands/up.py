from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from autopop.server import launcher
from autopop.server.installation import Installation, set_up_django
from autopop.server.supervisor import Service, Supervisor, until_interrupted


class Command(BaseCommand):
    help = "Runs the database, the web server and the workers, until Ctrl-C or SIGTERM."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        launcher.Listener.add_arguments(parser)
        parser.add_argument("--demo", action="store_true", help="add a demo team and send it made-up traffic")

    def handle(self, *, host: str, port: int, demo: bool, **options: Any) -> None:
        with until_interrupted(), Installation("up") as installation:
            installation.load_keys()
            listener = launcher.Listener(host, port)
            set_up_django()
            # These need Django to be set up.
            from autopop.demo.endpoints import point_providers_at
            from autopop.teams.accounts import first_admin_path

            postgres = installation.open_database(during_initdb=launcher.preload_web)
            database = Service("database", postgres.start, postgres.process) if postgres else None
            admin_path = first_admin_path()
            point_providers_at(listener.url_for_workers)  # A demo from an earlier start may be there.
            services = [launcher.web_server(listener), *launcher.clusters()]
            with Supervisor(services, database=database) as supervisor:
                supervisor.run(until=listener.is_healthy)
                listener.announce(admin_path)
                if demo:
                    supervisor.services.append(launcher.demo(listener))
                supervisor.run()
