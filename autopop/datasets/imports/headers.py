"""Finds the header among a table's first rows, and names the cells under it.

Refund cases,,2026-01-05      a title, because it has a date and a better header follows
Exported by:,Ann              a remark
code,question,amount          the header: the first row of the usual width that is neither
007,Why?,12                   {"code": "007", "question": "Why?", "amount": "12"}
"""

import re
from collections import Counter
from collections.abc import Sequence

from autopop import limits
from autopop.datasets.imports.base import BadLine, unreadable
from autopop.errors import OverLimit

SAMPLE_ROWS = 120
_TITLE_ROWS = 5
# A ruler has at least three dashes, because people write one or two for "no value".
_RULER = re.compile(r"\s*+(?:[=_-]{3}[\s=_-]*+)?")
_NUMBER = re.compile(r"[-+]?\d[\d.,\s]*+%?")
_MONTH = (
    r"\b(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_DATE_FORMS = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}",  # 2026-01-05
    r"(?:\d\d?\.? \w{3,9}|\w{3,9} \d\d?),? \d{4}",  # 5 January 2026, in any language
    rf"(?:\d\d?(?:st|nd|rd|th)?[- ])?{_MONTH}[- ](?:\d\d?,? )?\d\d(?:\d\d)?",  # 05-Jan-26, January 2026
)
_DATE = re.compile(rf"(?:{'|'.join(_DATE_FORMS)})(?:[ T]\d\d?:.*)?", re.IGNORECASE)
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def width(cells: Sequence[str]) -> int:
    """Counts the cells up to the last one that is not blank."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1].strip()), 0)


def find(rows: Sequence[Sequence[str]]) -> int | None:
    """Returns the header's index among a table's first rows. Titles and remarks may be above it."""
    filled = {index: _filled(row) for index, row in enumerate(rows) if width(row)}
    filled = {index: 0 if _is_remark(rows[index]) else count for index, count in filled.items()}
    widths = Counter(width(rows[index]) for index, count in filled.items() if count > 1)
    usual = max(widths, key=lambda each: (widths[each], each), default=1)
    first_full = next((index for index in filled if filled[index] and width(rows[index]) >= usual), 0)
    last_gap = max((index for index in range(first_full) if index not in filled), default=-1)
    for index, count in filled.items():
        is_title = width(rows[index]) < usual and (count == 1 or index < last_gap)
        if count and not is_title and not _is_wide_title(rows[index], rows[index + 1 :], usual=usual):
            return index + (index + 1 in filled and _is_group_heading(rows[index], rows[index + 1]))
    return None


def find_among_lines(rows: Sequence[Sequence[str]]) -> int | None:
    """Like `find`, for text that was split at a separator. Returns None if it is really a single column."""
    index = find(rows)
    if index is None or not any(map(width, rows[:index])):
        return index
    body = [cells for cells in rows[index + 1 :] if width(cells)]
    fitting = sum(width(cells) <= width(rows[index]) <= len(cells) for cells in body)
    return index if fitting * 2 > len(body) and not all(map(_NUMBER.fullmatch, rows[index])) else None


def _is_wide_title(row: Sequence[str], below: Sequence[Sequence[str]], *, usual: int) -> bool:
    """Whether a row of several cells, such as a title and its date, stands above a better header."""
    full = (index for index, each in enumerate(below[:_TITLE_ROWS]) if _filled(each) >= usual)
    if (index := next(full, None)) is None or not row[0].strip() or not _are_names(below[index]):
        return False
    if _filled(row) >= usual:
        return sum(bool(_DATE.fullmatch(cell.strip())) for cell in row) == 1
    body = [each for each in below[index + 1 :] if width(each)]
    has_figures = any(all(map(_is_figure, column)) for column in zip(*body, strict=False))
    return has_figures or any(map(_DATE.search, row))


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_figure(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()) or _DATE.fullmatch(cell.strip()))


def _are_names(row: Sequence[str]) -> bool:
    names = [cell.strip() for cell in row[: width(row)]]
    return len(set(names)) == len(names) and all(names) and not any(map(_is_figure, names))


def _is_group_heading(upper: Sequence[str], lower: Sequence[str]) -> bool:
    """Whether the upper row only names groups of the lower one's columns, as merged cells do."""
    is_sparse = 2 * _filled(upper) <= width(lower) <= len(upper)
    return is_sparse and width(lower) > 2 and _are_names(lower)


def _is_remark(row: Sequence[str]) -> bool:
    """Whether the row is a comment, or a label and its value, such as "Exported:" and a date."""
    is_label = width(row) == 2 and [cell.strip().endswith(":") for cell in row[:2]] == [True, False]
    return is_label or (width(row) == 1 and row[0].startswith("# "))


def names_of(header: Sequence[str], *, line: int, is_exact: bool) -> list[str]:
    """Returns a unique name for each column, or "" if it has none. Exact names keep their spaces."""
    if width(header) > limits.MAX_COLUMNS:
        problem = f"The header on line {line} has {width(header):,} columns. Leave some out."
        raise OverLimit(problem, limit="MAX_COLUMNS")
    if not width(header):
        raise unreadable(f"Line {line} is empty, so it cannot be the header.")
    names: list[str] = []
    for cell in header[: width(header)]:
        name, copies = cell if is_exact else cell.strip(), 1
        while name and name in names:
            copies += 1
            name = f"{cell.strip()} ({copies})"
        names.append(name)
    return names


def note_above(rows: Sequence[Sequence[str]], *, line: int) -> list[str]:
    if any(map(width, rows)):
        return [f"Line {line} is taken as the header. What stands above it is left out."]
    return []


def record(names: Sequence[str], cells: Sequence[str]) -> dict[str, str] | BadLine | None:
    """Returns a row's cells by column name, or None if the row is empty or a ruler."""
    if not width(cells) or (len(names) > 1 and all(map(_RULER.fullmatch, cells))):
        return None
    if len(cells) < len(names) or (len(cells) > len(names) and width(cells) > len(names)):
        return BadLine(
            f"The header has {len(names)} cells, but this line has {len(cells)}. "
            "Give it one for each column, and put quotes around text that holds the separator."
        )
    if len(names) > 1 and all(name == cell.strip() for name, cell in zip(names, cells, strict=False)):
        return BadLine("This line repeats the header.")
    if _TOTAL.fullmatch(cells[0].strip()):
        rest = [cell.strip() for cell in cells[1 : len(names)]]
        if "" in rest and any(rest) and all(map(_NUMBER.fullmatch, filter(None, rest))):
            return BadLine("This line looks like the table's total. If it is data, fill its empty cells.")
    named = enumerate(zip(names, cells, strict=False), start=1)
    return {name or f"column {number}": cell for number, (name, cell) in named if name or cell}
