import os
import sys
import warnings
from contextlib import AbstractContextManager, nullcontext

import django
from django.core.management import CommandError, execute_from_command_line, get_commands

from autopop.server import tuning

OPEN_THE_DATABASE_THEMSELVES = {"up", "web", "worker"}
NEED_NO_DATABASE = {
    "check",
    "collectstatic",
    "diffsettings",
    "findstatic",
    "makemigrations",
    "optimizemigration",
    "sendtestemail",
    "squashmigrations",
}


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "autopop.settings"
    # makemigrations looks at the database if there is one, and works as well without.
    warnings.filterwarnings("ignore", "Got an error checking a consistent migration history")
    tuning.tune_interpreter()
    try:
        with tuning.importing():
            django.setup()
        with _database_for(sys.argv[1:]):
            execute_from_command_line(["autopop", *sys.argv[1:]])
    except CommandError as error:
        sys.exit(f"{type(error).__name__}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _database_for(arguments: list[str]) -> AbstractContextManager[None]:
    from autopop.server import installation  # needs the settings

    database_commands = get_commands().keys() - NEED_NO_DATABASE - OPEN_THE_DATABASE_THEMSELVES
    if arguments and arguments[0] in database_commands and not {"-h", "--help"} & set(arguments):
        return installation.for_command(arguments[0])
    return nullcontext()
