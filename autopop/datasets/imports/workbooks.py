"""Reads Excel workbooks, a row at a time."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from itertools import islice
from typing import IO, Any

from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db import Error as DatabaseError

from autopop import limits
from autopop.datasets.export_format import LONG_CELL_NOTE, LONG_CELLS, added_columns, shortened
from autopop.datasets.imports import headers
from autopop.datasets.imports.base import (
    BadLine,
    FileLayout,
    FileLine,
    FilePosition,
    ImportOptions,
    unreadable,
)
from autopop.errors import OverLimit
from autopop.text import jsontext

LAST_ROW = 1_048_576
# A workbook writes a control character as _x0001_, and a literal _x as _x005F_x. openpyxl leaves both as is.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)


def layout_of(file: IO[bytes], options: ImportOptions) -> FileLayout:
    with _opened(file) as book:
        sheets = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if options.sheet and options.sheet not in sheets:
            raise ValidationError({"sheet": f"There is no such sheet. Choose one of: {', '.join(sheets)}."})
        found: list[tuple[bool, FileLayout]] = []
        for name in [options.sheet] if options.sheet else sheets:
            rows = list(islice(_rows(book[name]), headers.SAMPLE_ROWS))
            header = options.header_line - 1 if options.header_line else headers.find(rows)
            if header is not None and header < len(rows):
                added = added_columns(rows[header])
                names = headers.names_of(rows[header], line=header + 1, is_exact=bool(added))
                notes = headers.note_above(rows[:header], line=header + 1)
                layout = FileLayout(
                    "xlsx", 0, header + 2, names, sheet=name, sheets=sheets, added=added, notes=notes
                )
                found.append((len(names) > 1 and any(map(headers.width, rows[header + 1 :])), layout))
    if not found:
        raise unreadable("No header was found. Start the table with a row of column names.")
    _, layout = max(found, key=lambda each: each[0])  # This is the first sheet that holds a real table.
    if sum(not (layout.added and each.sheet == LONG_CELLS) for _, each in found) > 1:
        layout.notes.append(f"Only the sheet “{layout.sheet}” is read.")
    return layout


def read(file: IO[bytes], layout: FileLayout, start: FilePosition) -> Iterator[FileLine]:
    with _opened(file) as book:
        long_cells = _long_cells(book, layout.sheet) if layout.added else {}
        rows = _rows(book[layout.sheet], first=start.line, is_exact=bool(layout.added))
        for number, cells in enumerate(rows, start=start.line):
            cells += [""] * (len(layout.names) - len(cells))
            value = headers.record(layout.names, [long_cells.get(cell, cell) for cell in cells])
            if isinstance(value, dict) and any(cell.startswith(LONG_CELL_NOTE) for cell in value.values()):
                value = BadLine(
                    f"A cell is cut short, and the sheet “{LONG_CELLS}” lacks it. Export the rows again."
                )
            yield FileLine(number, value, FilePosition(file.tell(), number + 1))


def _long_cells(book: Any, sheet: str) -> dict[str, str]:
    """Returns the whole text of each cell that an export cut short, by the text that the cell shows."""
    rows = _rows(book[LONG_CELLS], first=2) if LONG_CELLS in book.sheetnames else ()
    return {shortened(row[2], place=row[1]): "".join(row[2:]) for row in rows if row[2:] and row[0] == sheet}


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Any]:
    import openpyxl  # It is slow to import, and seldom needed.

    try:
        # zipfile never unpacks more than a part's stated size.
        size = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
        if size > limits.MAX_WORKBOOK_BYTES:
            problem = f"The workbook unpacks to {size:,} bytes. Save it as CSV, or split it."
            raise OverLimit(problem, limit="MAX_WORKBOOK_BYTES")
        yield openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    except (OverLimit, ValidationError, DatabaseError, ObjectDoesNotExist):
        raise
    except Exception as error:  # A damaged workbook can fail in any way.
        raise unreadable("This is not a whole xlsx workbook. Save it again as xlsx or CSV.") from error


def _rows(sheet: Any, *, first: int = 1, is_exact: bool = False) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Many programs state a sheet's size wrongly.
    for row in islice(sheet.iter_rows(min_row=first), LAST_ROW):
        yield [_text(cell, is_exact=is_exact) for cell in row]


def _text(cell: Any, *, is_exact: bool) -> str:
    """A number has the 15 digits that Excel shows, unless it is to be exact."""
    match value := cell.value:
        case None:
            return ""
        case str():
            return jsontext.storable(_ESCAPE.sub(lambda match: chr(int(match[1], 16)), value))
        case bool():
            return str(value).upper()
        case int() | float():
            text = str(value) if is_exact or isinstance(value, int) else f"{value:.15g}"
            shown = cell.number_format
            return text.zfill(len(shown)) if text.isdigit() and not shown.strip("0") else text
        case datetime() if value.time() == time.min:
            return value.date().isoformat()
    return str(value)
