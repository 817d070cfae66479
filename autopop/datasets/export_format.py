"""The conventions of autopop's own export files, which an export applies and an import undoes.

    cells                                       in a CSV export
    {"output": "- wait", "n": 1, "note": null}  '- wait | 1 | | {"json":["n"],"null":["note"]}

An apostrophe keeps text from running as a formula. The last column is `cell_types`, which names the cells
that are not text and those that the row lacks. The row's id, key, origin and scores are in added columns.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from django.core.exceptions import ValidationError

from autopop.text import jsontext

TYPES_COLUMN = "cell_types"
SCORE_PARTS = ("status", "score", "passed", "label", "reason")
LONG_CELLS = "Long cells"
LONG_CELL_NOTE = f"[Too long for a cell. The sheet “{LONG_CELLS}” has all of it.]"

# Text that only looks escaped is escaped too, so that taking one apostrophe off always undoes it.
_LIKE_A_FORMULA = re.compile(r"'*[\t\r\n]|['\s\ufeff]*[-=+@－＝＋＠]")
# Where the list separator is a semicolon, Excel ignores the quotes and starts new cells inside the text.
_INNER_FORMULA = r"(?=[\"']*(?:[=@]|[-+][^\n]*[(|]))"
_BEFORE_INNER_FORMULA = re.compile(rf"([;\t\r\n]){_INNER_FORMULA}")
_INNER_GUARD = re.compile(rf"([;\t\r\n])'{_INNER_FORMULA}")


class _CellTypes(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    json: list[str] = []
    null: list[str] = []
    missing: list[str] = []
    integer: list[str] = []  # These are in a Parquet column of floats.


def guarded(text: str) -> str:
    """Returns the text with an apostrophe wherever a spreadsheet could start a formula."""
    text = _BEFORE_INNER_FORMULA.sub(r"\1'", text)
    return f"'{text}" if _LIKE_A_FORMULA.match(text) else text


def unguarded(text: str) -> str:
    if "'" not in text:
        return text
    return _INNER_GUARD.sub(r"\1", text.removeprefix("'") if _LIKE_A_FORMULA.match(text) else text)


def shortened(start: str, *, place: str) -> str:
    """Returns what a workbook shows of a long cell. Its address tells it from others that start alike."""
    return f"{LONG_CELL_NOTE} {start}… [{place}]"


def types_of(cells: Mapping[str, Any], columns: Sequence[str], floats: Collection[str] = ()) -> str | None:
    types = _CellTypes()
    for name in columns:
        if name not in cells:
            types.missing.append(name)
        elif name in floats and type(cells[name]) is int:
            types.integer.append(name)
        elif not isinstance(cells[name], str):
            (types.null if cells[name] is None else types.json).append(name)
    return jsontext.as_text(types) if types != _CellTypes() else None


def with_types(values: Mapping[str, Any], written: str | None) -> dict[str, Any]:
    """Restores the types that `types_of` wrote. A cell that someone has filled in or emptied is text.

    Parquet has types of its own, so its numbers, booleans and nulls stay as they are.
    """
    try:
        types = msgspec.json.decode(written or "{}", type=_CellTypes)
    except msgspec.DecodeError:
        raise ValidationError(f"Its {TYPES_COLUMN} is not as the export wrote it. Empty that cell.") from None
    missing = set(types.missing)
    cells = {name: value for name, value in values.items() if name not in missing or value not in ("", None)}
    texts = {name: value for name, value in values.items() if isinstance(value, str)}
    for name in types.integer:
        if isinstance(number := values.get(name), float) and number.is_integer():
            cells[name] = int(number)
    cells |= {name: None for name in types.null if texts.get(name) == ""}
    for name in filter(texts.get, types.json):
        # Spreadsheets spell these two in capitals.
        text = texts[name].lower() if texts[name] in ("TRUE", "FALSE") else texts[name]
        try:
            cells[name] = jsontext.parse(text.encode())
        except jsontext.JsonError:
            cure = f"Mend it, or take its name out of {TYPES_COLUMN}."
            raise ValidationError(f"The cell “{name[:40]}” is no longer JSON. {cure}") from None
    return cells


ROW_FIELDS = ("key", "session_id", "turn", "occurred_at")
NOTE_FIELDS = ("notes", "failure_modes")
_SCORE = re.compile(rf".+\.(?:{'|'.join(SCORE_PARTS)})")
# What a JSONL export, or the API's list of rows, puts beside the cells.
_BESIDE_CELLS = {"id", "row_id", "rule", "origin", *ROW_FIELDS, *NOTE_FIELDS}


class ExportedRow(NamedTuple):
    """The row that a line was made from. Its time tells it from one with that id in another installation."""

    id: int
    occurred_at: datetime | None  # A run's export has no such time.


def is_exported(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("cells"), dict)
        and ("scores" in value or value.keys() - {"cells"} <= _BESIDE_CELLS)
    )


def added_columns(header: Sequence[str]) -> dict[str, str]:
    """If autopop exported the table, returns the columns that are not cells, each with its usual name.

    An added column has underscores in front if the dataset has one of that name. `row_id` stands before
    the dataset's own columns, and the others after them.
    """
    usual = [name.lstrip("_") for name in header]
    last = {name: index for index, name in enumerate(usual)}
    if "row_id" not in last:
        return {}
    end = last.get("evaluator", -1)
    if end > last.get("occurred_at", -1) and any(map(_SCORE.fullmatch, header[end + 1 : end + 2])):
        fields = ["evaluator"]
    elif TYPES_COLUMN in last or last.keys() >= set(ROW_FIELDS):
        fields = [name for name in ROW_FIELDS if name in last]
    else:
        return {}
    end = max((last[name] for name in fields), default=len(header))
    scores = [index for index in range(end, len(header)) if _SCORE.fullmatch(header[index])]
    types = [last[TYPES_COLUMN]] if last.get(TYPES_COLUMN, -1) > end or not fields else []
    notes = [last[name] for name in NOTE_FIELDS if end < last.get(name, -1) < last.get(TYPES_COLUMN, -1)]
    added = [usual.index("row_id"), *(last[name] for name in fields), *scores, *notes, *types]
    return {header[index]: usual[index] for index in added}


def row_of(fields: dict[str, Any]) -> ExportedRow | None:
    """Returns the row that a line was exported from, or None if someone added the line to the file."""
    row_id = fields.get("row_id", fields.get("id"))
    occurred_at = None if "evaluator" in fields else fields.get("occurred_at", "")
    try:
        row = msgspec.convert((row_id, occurred_at), ExportedRow, strict=False)
    except msgspec.ValidationError:
        return None
    return row if 0 < row.id < 2**63 else None
