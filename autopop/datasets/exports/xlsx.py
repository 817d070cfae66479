"""Writes an export as an Excel workbook, within Excel's limits on the size of a sheet and of a cell.

XlsxWriter keeps only the current row in memory. It builds the file on disk, from where it is then streamed.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from autopop import limits
from autopop.datasets.export_format import LONG_CELLS, shortened
from autopop.datasets.exports import tables
from autopop.datasets.exports.contents import Export
from autopop.text import jsontext

CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
SHEET_ROWS = 1_048_576
SHEET_BYTES = 1024 * limits.MIB  # Excel handles Zip64 badly, and a sheet of over 2 GiB would need it.
MARKUP_BYTES = 50  # This is about what the XML around each cell takes.
CELL_UNITS = 32_767  # Excel counts a cell's length in UTF-16 code units.
PART_CHARACTERS = 16_000  # So many fit in a cell, even at two code units each.
CHUNK_BYTES = 64 * 1024


class _ExactFloat(float):
    """XlsxWriter formats a number with 16 digits, which would round some floats and write 1.0 as 1."""

    def __format__(self, spec: str) -> str:
        return repr(self)


def as_xlsx(export: Export) -> Iterator[bytes]:
    import xlsxwriter  # It is slow to import, and seldom needed.

    with TemporaryDirectory() as folder, TemporaryFile() as long_cells:
        path = Path(folder, "export.xlsx")
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        with xlsxwriter.Workbook(path, options) as book:
            rows = chain.from_iterable(tables.body(export))
            _write_table(book, "Rows", tables.header(export), rows, long_cells)
            if long_cells.tell():
                long_cells.seek(0)
                header = ["Sheet", "Cell", "Text, in parts from left to right"]
                _write_table(book, LONG_CELLS, header, map(jsontext.decode, long_cells), long_cells)
        with path.open("rb") as file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")


def _write_table(
    book: Any, title: str, header: list[str], rows: Iterator[list[Any]], long_cells: IO[bytes]
) -> None:
    """Writes the rows on as many sheets as they need, each with the header."""
    _write_sheet(book.add_worksheet(title), chain([header], rows), long_cells)
    for number, first in enumerate(rows, 2):
        _write_sheet(book.add_worksheet(f"{title} {number}"), chain([header, first], rows), long_cells)


def _write_sheet(sheet: Any, rows: Iterator[list[Any]], long_cells: IO[bytes]) -> None:
    """Takes rows until the sheet is full. The whole text of each long cell is added to `long_cells`."""
    from xlsxwriter.utility import xl_rowcol_to_cell

    size = 0
    for row, values in enumerate(rows):
        for column, value in enumerate(values):
            if isinstance(value, bool):
                sheet.write_boolean(row, column, value)
            elif isinstance(value, float):
                sheet.write_number(row, column, _ExactFloat(value))
            elif isinstance(value, int) and abs(value) < 10**15:  # Excel would round a longer one.
                sheet.write_number(row, column, value)
            elif value is not None:
                text = jsontext.as_text(value)
                if len(text) > PART_CHARACTERS and len(text.encode("utf-16-le")) > 2 * CELL_UNITS:
                    place = xl_rowcol_to_cell(row, column)
                    parts = [text[n : n + PART_CHARACTERS] for n in range(0, len(text), PART_CHARACTERS)]
                    long_cells.write(jsontext.encode([sheet.get_name(), place, *parts]) + b"\n")
                    text = shortened(parts[0], place=place)
                sheet.write_string(row, column, text)  # Unlike `write`, this never makes a formula or link.
                size += len(text.encode())
        size += MARKUP_BYTES * len(values)
        if row + 1 == SHEET_ROWS or size > SHEET_BYTES:
            return
