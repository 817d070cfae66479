"""Reads what a spreadsheet puts on the clipboard: a line for each row, with tabs between cells."""

import re
from collections.abc import Iterator

from django.core.exceptions import ValidationError

# A cell is in quotes only to protect a tab, line break or quote. Any other quotes are its own text,
# which the csv module would drop.
_CELL = re.compile(r'(?:"(?=[^"]*+""|[^"\t\n]*+[\t\n])((?:[^"]++|"")*+)"|([^\t\n]*+))([\t\n])')


def read_pasted(text: str) -> list[dict[str, str]]:
    """The first line names the columns. Every cell is text."""
    header, *lines = [line for line in _lines(text) if any(line)] or [[]]
    names = [name.strip() for name in header]
    if not lines:
        raise ValidationError("Paste a line of column names, and under it a line for each row.")
    if not all(names) or len(set(names)) < len(names):
        raise ValidationError("In the first line, give each column a name of its own.")
    for number, line in enumerate(lines, start=1):
        if any(line[len(names) :]):
            problem = f"Row {number} has {len(line)} cells but the first line names {len(names)}."
            raise ValidationError(f"{problem} Name every column.")
    return [dict(zip(names, line, strict=False)) for line in lines]


def _lines(text: str) -> Iterator[list[str]]:
    line = []
    for quoted, plain, end in _CELL.findall(f"{text}\n"):
        line.append(quoted.replace('""', '"') or plain)
        if end == "\n":
            yield line
            line = []
