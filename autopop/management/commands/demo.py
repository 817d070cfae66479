from argparse import ArgumentParser
from functools import partial
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError
from django.db import InterfaceError, OperationalError

from autopop.demo import endpoints, team, traffic
from autopop.models import Source
from autopop.server import supervisor
from autopop.teams.flags import FeatureOff

SIGN_IN = """
The demo is ready. Its shop, customers, conversations and labels are made up.

  Open      {url}
  Username  {demo.username}
  Password  {demo.password}

Its bot has got worse. Start at Alerts, where that shows as soon as the conversations are scored.
The password changes at each start. To remove the demo, delete the team “{demo.team}”."""
NO_MODEL = """
The demo has left out topics and coverage, and its regression set skips only failures with the same words.
{cause}"""


class Command(BaseCommand):
    help = "Adds a demo team, prints its sign-in, and sends it made-up conversations for a few minutes."
    requires_system_checks = ()
    has_reported = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--url", default=settings.BASE_URL, help="address to print (%(default)s)")
        parser.add_argument("--web-url", help="address at which workers reach the web server, if not --url")

    def handle(self, *, url: str, web_url: str | None, **options: Any) -> None:
        try:
            with supervisor.until_interrupted():
                demo = team.prepare((web_url or url).rstrip("/"))
                if web_url:
                    endpoints.point_providers_at(web_url.rstrip("/"))
                self.stdout.write(SIGN_IN.format(url=url, demo=demo))
                if demo.source:
                    self.stdout.write("New conversations will arrive for the next few minutes.")
                    self.stdout.flush()
                    traffic.trickle(demo.source, at_each_start=partial(self.check_model, demo.source))
        except FeatureOff as error:
            raise CommandError(f"The demo cannot start. {error}") from None
        except (InterfaceError, OperationalError):
            raise CommandError("The demo lost the database. Run `autopop demo` to start it again.") from None

    def check_model(self, source: Source) -> None:
        if not self.has_reported and (cause := team.do_without_model(source)):
            self.has_reported = True
            self.stdout.write(NO_MODEL.format(cause=cause))
            self.stdout.flush()
