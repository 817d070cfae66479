"""Lays an export out as a table, and writes that table as CSV."""

import csv
import io
from collections.abc import Collection, Iterator
from typing import Any

from django.core.exceptions import ValidationError

from autopop.datasets.export_format import SCORE_PARTS, TYPES_COLUMN, guarded, types_of
from autopop.datasets.exports.contents import Export, ExportLine
from autopop.text import jsontext


def header(export: Export) -> list[str]:
    """The columns are the row's id, its cells, its other fields, its scores, any notes and its cells' types.

    An added column gets underscores in front if the dataset has a column of that name.
    """
    taken = {column.casefold() for column in export.columns}
    added = []
    scores = [f"{score}.{part}" for score in export.score_names for part in SCORE_PARTS]
    for name in [*export.fields, *scores, *export.note_fields, TYPES_COLUMN]:
        while name.casefold() in taken:
            name = f"_{name}"
        taken.add(name.casefold())
        added.append(name)
    return [added[0], *export.columns, *added[1:]]


def body(export: Export, *, floats: Collection[str] = ()) -> Iterator[list[list[Any]]]:
    """Yields the table's rows in batches. The file will store the columns in `floats` as floats."""
    known = set(export.columns)
    for batch in export.batches():
        if not all(known.issuperset(line["cells"]) for line in batch):
            raise ValidationError("The dataset gained a column meanwhile.")
        yield [_row(line, export, floats) for line in batch]


def as_csv(export: Export) -> Iterator[bytes]:
    yield b"\xef\xbb\xbf" + _csv([header(export)])  # Excel needs the byte-order mark to read UTF-8.
    yield from map(_csv, body(export))


def _row(line: ExportLine, export: Export, floats: Collection[str]) -> list[Any]:
    scores = line.get("scores", {})
    return [
        line["row_id"],
        *map(line["cells"].get, export.columns),
        *map(line.get, export.fields[1:]),
        *[scores.get(name, {}).get(part) for name in export.score_names for part in SCORE_PARTS],
        *map(line.get, export.note_fields),
        types_of(line["cells"], export.columns, floats),
    ]


def _csv(rows: list[list[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_csv_value, row) for row in rows)
    return text.getvalue().encode()


def _csv_value(value: Any) -> Any:
    return guarded(jsontext.as_text(value)) if isinstance(value, str | bool | list | dict) else value
