from argparse import ArgumentParser

from autopop.management.commands import web


class Command(web.Command):
    help = "Runs the database, the web server and the workers, until Ctrl-C or SIGTERM."
    name = "up"

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--demo", action="store_true", help="add a demo team and send it made-up traffic")
