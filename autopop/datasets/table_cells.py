"""How an export writes cells into a table, and how an import undoes that.

    cells                                       in a CSV export
    {"output": "- wait", "n": 1, "note": null}  '- wait | 1 | | {"json":["n"],"null":["note"]}

The last column is `cell_types`. It names the cells that are not text, and those that the row lacks.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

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


class _Types(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    json: list[str] = []
    null: list[str] = []
    missing: list[str] = []


def guarded(text: str) -> str:
    """The text with an apostrophe wherever a spreadsheet could start a formula."""
    text = _BEFORE_INNER_FORMULA.sub(r"\1'", text)
    return f"'{text}" if _LIKE_A_FORMULA.match(text) else text


def unguarded(text: str) -> str:
    if "'" not in text:
        return text
    return _INNER_GUARD.sub(r"\1", text.removeprefix("'") if _LIKE_A_FORMULA.match(text) else text)


def shortened(start: str, *, place: str) -> str:
    """What a workbook shows of a long cell. Its place tells it from others that start alike."""
    return f"{LONG_CELL_NOTE} {start}… [{place}]"


def types_of(cells: Mapping[str, Any], columns: Sequence[str]) -> str | None:
    types = _Types()
    for name in columns:
        if name not in cells:
            types.missing.append(name)
        elif not isinstance(cells[name], str):
            (types.null if cells[name] is None else types.json).append(name)
    return jsontext.as_text(types) if types.json or types.null or types.missing else None


def with_types(texts: Mapping[str, str], written: str) -> dict[str, Any]:
    """The cells as `types_of` found them. One that someone has since filled in or emptied is text."""
    try:
        types = msgspec.json.decode(written or "{}", type=_Types)
    except msgspec.DecodeError:
        raise ValueError(f"Its {TYPES_COLUMN} is not as the export wrote it. Empty that cell.") from None
    missing = set(types.missing)
    cells: dict[str, Any] = {name: text for name, text in texts.items() if text or name not in missing}
    cells |= {name: None for name in types.null if texts.get(name) == ""}
    for name in filter(texts.get, types.json):
        # Spreadsheets spell these two in capitals.
        text = texts[name].lower() if texts[name] in ("TRUE", "FALSE") else texts[name]
        try:
            cells[name] = jsontext.parse(text.encode())
        except jsontext.JsonError:
            problem = (
                f"The cell “{name[:40]}” is no longer JSON. Mend it, or take its name out of {TYPES_COLUMN}."
            )
            raise ValueError(problem) from None
    return cells
