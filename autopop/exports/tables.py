"""Lines as a table, and a table as CSV."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from django.core.exceptions import ValidationError

from autopop import jsontext
from autopop.exports.lines import SCORE_PARTS, Lines

Batches = Iterator[list[list[Any]]]

# Text that only looks escaped is escaped too, so that taking one apostrophe off always undoes it.
_LIKE_A_FORMULA = re.compile(r"'*[\t\r\n]|['\s\ufeff]*[-=+@－＝＋＠]")
# Where the list separator is a semicolon, Excel ignores these quotes and starts new cells inside the text.
_STARTS_A_CELL_ELSEWHERE = re.compile(r"[;\t\r\n](?=[\"']*(?:[=@]|[-+][^\n]*[(|]))")


def header(lines: Lines) -> list[str]:
    """The row's id, its cells, its other facts, and its scores. Added names give way to the dataset's."""
    taken = {column.casefold() for column in lines.columns}
    added = []
    for name in [*lines.facts, *(f"{score}.{part}" for score in lines.score_names for part in SCORE_PARTS)]:
        while name.casefold() in taken:
            name = f"_{name}"
        taken.add(name.casefold())
        added.append(name)
    return [added[0], *lines.columns, *added[1:]]


def body(lines: Lines) -> Batches:
    known = set(lines.columns)
    first, *others = lines.facts
    for batch in lines.batches():
        if not all(known.issuperset(line["cells"]) for line in batch):
            raise ValidationError("The dataset gained a column meanwhile.")
        yield [
            [
                line[first],
                *map(line["cells"].get, lines.columns),
                *map(line.get, others),
                *_scores(line, lines),
            ]
            for line in batch
        ]


def as_csv(lines: Lines) -> Iterator[bytes]:
    yield b"\xef\xbb\xbf" + _csv([header(lines)])  # without the mark, Excel does not read it as UTF-8
    yield from map(_csv, body(lines))


def _scores(line: dict[str, Any], lines: Lines) -> list[Any]:
    scores = line.get("scores", {})
    return [scores.get(name, {}).get(part) for name in lines.score_names for part in SCORE_PARTS]


def _csv(rows: list[list[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode()


def _inert(value: Any) -> Any:
    if isinstance(value, str):
        value = _STARTS_A_CELL_ELSEWHERE.sub(lambda separator: f"{separator[0]}'", value)
        return f"'{value}" if _LIKE_A_FORMULA.match(value) else value
    return _inert(jsontext.as_text(value)) if isinstance(value, bool | list | dict) else value
