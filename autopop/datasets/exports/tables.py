"""Lines as a table, and a table as CSV."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from django.core.exceptions import ValidationError

from autopop.datasets.export_format import SCORE_PARTS, TYPES_COLUMN, guarded, types_of
from autopop.datasets.exports.contents import Export
from autopop.text import jsontext

Batches = Iterator[list[list[Any]]]


def header(lines: Export) -> list[str]:
    """The row's id, its cells, its other facts, its scores and its cells' types.

    Added names give way to the dataset's.
    """
    taken = {column.casefold() for column in lines.columns}
    added = []
    scores = [f"{score}.{part}" for score in lines.score_names for part in SCORE_PARTS]
    for name in [*lines.fields, *scores, TYPES_COLUMN]:
        while name.casefold() in taken:
            name = f"_{name}"
        taken.add(name.casefold())
        added.append(name)
    return [added[0], *lines.columns, *added[1:]]


def body(lines: Export) -> Batches:
    known = set(lines.columns)
    first, *others = lines.fields
    for batch in lines.batches():
        if not all(known.issuperset(line["cells"]) for line in batch):
            raise ValidationError("The dataset gained a column meanwhile.")
        yield [
            [
                line[first],
                *map(line["cells"].get, lines.columns),
                *map(line.get, others),
                *_scores(line, lines),
                types_of(line["cells"], lines.columns),
            ]
            for line in batch
        ]


def as_csv(lines: Export) -> Iterator[bytes]:
    yield b"\xef\xbb\xbf" + _csv([header(lines)])  # without the mark, Excel does not read it as UTF-8
    yield from map(_csv, body(lines))


def _scores(line: dict[str, Any], lines: Export) -> list[Any]:
    scores = line.get("scores", {})
    return [scores.get(name, {}).get(part) for name in lines.score_names for part in SCORE_PARTS]


def _csv(rows: list[list[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode()


def _inert(value: Any) -> Any:
    return guarded(jsontext.as_text(value)) if isinstance(value, str | bool | list | dict) else value
