"""Recognises autopop's own exports, which put a row's id, key, origin and scores beside its cells."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from autopop.datasets.table_cells import SCORE_PARTS, TYPES_COLUMN

_ROW_FACTS = ("key", "session_id", "turn", "occurred_at")
_SCORE = re.compile(rf".+\.(?:{'|'.join(SCORE_PARTS)})")
# What a JSONL export, or the API's list of rows, puts beside the cells.
_BESIDE_CELLS = {"id", "row_id", "rule", "origin", *_ROW_FACTS}


class ExportedRow(NamedTuple):
    """The row that a line was made from. Its time tells it from one with that id in another installation."""

    id: int
    occurred_at: datetime | None  # a run's export has none


def is_exported(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("cells"), dict)
        and ("scores" in value or value.keys() - {"cells"} <= _BESIDE_CELLS)
    )


def added_columns(header: Sequence[str]) -> dict[str, str]:
    """For a table that autopop exported, the columns that are not cells, each with its usual name.

    An added column has underscores in front if the dataset has one of that name. `row_id` stands before
    the dataset's own columns, and the others after them.
    """
    usual = [name.lstrip("_") for name in header]
    last = {name: index for index, name in enumerate(usual)}
    if "row_id" not in last:
        return {}
    end = last.get("evaluator", -1)
    if end > last.get("occurred_at", -1) and any(map(_SCORE.fullmatch, header[end + 1 : end + 2])):
        facts = ["evaluator"]
    elif TYPES_COLUMN in last or last.keys() >= set(_ROW_FACTS):
        facts = [name for name in _ROW_FACTS if name in last]
    else:
        return {}
    end = max((last[name] for name in facts), default=len(header))
    scores = [index for index in range(end, len(header)) if _SCORE.fullmatch(header[index])]
    types = [last[TYPES_COLUMN]] if last.get(TYPES_COLUMN, -1) > end or not facts else []
    added = [usual.index("row_id"), *(last[name] for name in facts), *scores, *types]
    return {header[index]: usual[index] for index in added}


def row_of(facts: dict[str, Any]) -> ExportedRow | None:
    """None for a line that someone added to the file."""
    found = (
        facts.get("row_id", facts.get("id")),
        None if "evaluator" in facts else facts.get("occurred_at", ""),
    )
    try:
        row = msgspec.convert(found, ExportedRow, strict=False)
    except msgspec.ValidationError:
        return None
    return row if 0 < row.id < 2**63 else None
