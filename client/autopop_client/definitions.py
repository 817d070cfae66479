"""The commands `export` and `apply`. The server reads and writes the YAML, so only its bytes pass here."""

import argparse
import re
import sys
from pathlib import Path
from textwrap import indent
from typing import Any

from autopop_client.client import Client
from autopop_client.errors import ApiError, AutopopError

YAML = "application/yaml"
APPLY_SECONDS = 300


def add_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    commands.add_parser("export", help="print the team's definitions as YAML").set_defaults(run=export)
    parser = commands.add_parser("apply", help="make the team's definitions those of a file")
    parser.add_argument("file", help="a YAML or JSON file, or - for standard input")
    parser.add_argument("--dry-run", action="store_true", help="show the changes, and make none")
    parser.add_argument(
        "--prune", action="store_true", help="delete what the file lacks, if it holds no data"
    )
    parser.set_defaults(run=apply)


def export(client: Client, options: argparse.Namespace) -> None:
    params = {"format": "yaml"}
    content = client._connection.request(
        "GET", "/definitions", params=params, content_type=YAML, as_bytes=True
    )
    if not isinstance(content, bytes):
        raise AutopopError("The answer was not YAML. Is AUTOPOP_URL autopop's address?")
    # As bytes, the file is the same in every locale and on every system.
    sys.stdout.buffer.write(content)


def apply(client: Client, options: argparse.Namespace) -> None:
    try:
        content = sys.stdin.buffer.read() if options.file == "-" else Path(options.file).read_bytes()
    except OSError as error:
        raise AutopopError(f"Cannot read {options.file}: {error.strerror}.") from None
    params = {"dry_run": options.dry_run, "prune": options.prune}
    # Not all JSON is YAML: an emoji that is escaped as two halves is not.
    kind = "application/json" if options.file.endswith(".json") else YAML
    try:
        answer = client._connection.request(
            "PUT", "/definitions", params=params, content=content, content_type=kind, timeout=APPLY_SECONDS
        )
    except ApiError as error:
        if error.status != 422 or not error.problems:
            raise
        lines = [_located(options.file, field, message) for field, message in error.problems]
        raise AutopopError("\n".join([*lines, "Nothing was changed."])) from None
    report = _report(answer, is_dry_run=options.dry_run)
    encoding = sys.stdout.encoding
    print(report.encode(encoding, "backslashreplace").decode(encoding))


def _located(file: str, field: str | None, message: str) -> str:
    """As in `autopop.yaml:12: sources.0.name: …`, which editors turn into a link."""
    if line := re.match(r"Line (\d+): ", message):
        file, message = f"{file}:{line[1]}", message[line.end() :]
    return ": ".join(filter(None, [file, None if field in ("body", "prune") else field, message]))


def _report(answer: dict[str, Any], *, is_dry_run: bool) -> str:
    lines = []
    for change in answer["changes"]:
        lines.append(f"{change['action']} {_title(change)}")
        lines.append(indent(change["diff"] + (change["note"] and f"{change['note']}\n"), "  "))
    if kept := answer["kept"]:
        lines.append(f"Not in the file, and kept without --prune: {', '.join(map(_title, kept))}.")
    count = len(answer["changes"])
    changes = f"{count:,} change{'' if count == 1 else 's'}"
    if not count:
        lines.append("No changes.")
    else:
        lines.append(f"Would make {changes}. This was a dry run." if is_dry_run else f"Made {changes}.")
    return "\n".join(lines)


def _title(definition: dict[str, str]) -> str:
    return f"{definition['kind'].replace('_', ' ')} {definition['name']}"
