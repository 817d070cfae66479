from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from autopop.models import KeyScope, Team
from autopop.teams.keys import create_key


class Command(BaseCommand):
    help = "Prints a new API key for a team. It cannot be shown again."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("team")
        parser.add_argument("--name", default="Command line", help="how the key is listed (%(default)s)")
        parser.add_argument("--scope", choices=KeyScope.values, default="full", help="(%(default)s)")

    def handle(self, *, team: str, name: str, scope: str, **options: Any) -> None:
        try:
            self.stdout.write(create_key(team=Team.objects.get(name=team), name=name, scope=scope))
        except Team.DoesNotExist:
            raise CommandError(f"There is no team {team!r}. Make it with `autopop create_team`.") from None
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from None
