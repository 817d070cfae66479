"""The `autopop-client` command."""

import argparse
import sys
from collections.abc import Sequence

from autopop_client import definitions
from autopop_client.client import Client
from autopop_client.errors import AutopopError


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="autopop-client", description="Works on the team that AUTOPOP_URL and AUTOPOP_KEY name."
    )
    # Each command sets `run` to a function of the client and the options.
    definitions.add_commands(parser.add_subparsers(required=True, metavar="COMMAND"))
    options = parser.parse_args(arguments)
    try:
        options.run(Client(), options)
    except AutopopError as error:
        sys.exit(str(error))
