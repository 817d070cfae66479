"""Reads CSV and TSV files, and the tab-separated text that a spreadsheet puts on the clipboard."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import IO

from django.core.exceptions import ValidationError

from autopop import limits
from autopop.datasets.export_format import added_columns, unguarded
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

SEPARATORS = (",", "\t", ";", "|")
_SEPARATOR_HINT = re.compile(rb'"?sep=([,;\t|])"?(?:\r\n?|\n)', re.IGNORECASE)  # Excel reads this line too.

# A quote straight after a letter or digit, as in 5", opens no quoted text.
_TEXT = re.compile(rb'(?:(?<!\w)"[^"]*+"?|, |[^,;\t|\r\n])++')
_OUTLINE_BYTES = 20_000

csv.field_size_limit(limits.MAX_REQUEST_BYTES)


def layout_of(head: bytes, options: ImportOptions, *, is_tsv: bool) -> FileLayout:
    declared = _SEPARATOR_HINT.match(head)
    start = FilePosition(declared.end(), 2) if declared else FilePosition(0, 1)
    given = options.separator or (declared[1].decode() if declared else None)
    usual = "\t" if is_tsv else ","
    separator = given or _guess_separator(head) or usual
    rows = list(islice(_rows(io.BytesIO(head), start, separator), headers.SAMPLE_ROWS))
    if options.header_line:
        index = next((index for index, row in enumerate(rows) if row.number == options.header_line), None)
    elif (index := headers.find_among_lines(list(map(_cells, rows)))) is None:
        # It is a single column, so any separator in it belongs to the text.
        separator = given or usual
        rows = list(islice(_rows(io.BytesIO(head), start, separator), headers.SAMPLE_ROWS))
        index = next((index for index, row in enumerate(rows) if row.value and row.value != [""]), None)
    if index is None:
        raise unreadable("No header was found. Start the table with a line of column names.")
    header = rows[index]
    # An unreadable line above the guessed header may be the real header, so it is not skipped as a title.
    for row in rows[: index + 1]:
        if isinstance(row.value, BadLine) and (row is header or not options.header_line):
            raise unreadable(f"Line {row.number}: {row.value}")
    is_spaced = len(header.value) > 1 and not header.value[0].startswith(" ")
    is_spaced = is_spaced and all(cell.startswith(" ") for cell in header.value[1:])
    if is_spaced:
        spaced = _rows(io.BytesIO(head), start, separator, is_spaced=True)
        header = next((row for row in spaced if row.number == header.number), header)
        is_spaced = not isinstance(header.value, BadLine)
    names = (header if is_spaced else rows[index]).value
    exported_names = list(map(unguarded, names))
    added = added_columns(exported_names)
    return FileLayout(
        "csv",
        start=header.end.byte,
        first_line=header.end.line,
        names=headers.names_of(exported_names if added else names, line=header.number, is_exact=bool(added)),
        separator=separator,
        is_spaced=is_spaced,
        added=added,
        notes=headers.note_above([_cells(row) for row in rows[:index]], line=header.number),
    )


def _cells(row: FileLine) -> list[str]:
    return [] if isinstance(row.value, BadLine) else row.value


def _guess_separator(head: bytes) -> str | None:
    """CleverCSV is shown each run of text as one letter, because prose and JSON in cells mislead it."""
    import clevercsv  # It is slow to import, and seldom needed.

    outline = b"\n".join(_TEXT.sub(b"x", head)[:_OUTLINE_BYTES].splitlines()[: headers.SAMPLE_ROWS])
    dialect = clevercsv.Detector().detect(outline.decode(), delimiters=SEPARATORS)
    return dialect.delimiter if dialect else None


def read(file: IO[bytes], layout: FileLayout, start: FilePosition) -> Iterator[FileLine]:
    for number, cells, end in _rows(file, start, layout.separator, is_spaced=layout.is_spaced):
        if not isinstance(cells, BadLine):
            cells = headers.record(layout.names, list(map(unguarded, cells)) if layout.added else cells)
        yield FileLine(number, cells, end)


def _rows(
    file: IO[bytes], start: FilePosition, separator: str, *, is_spaced: bool = False
) -> Iterator[FileLine]:
    """Yields each record's cells. It counts the bytes that it consumes, so that reading can resume."""
    file.seek(start.byte)
    text = io.TextIOWrapper(file, "utf-8", newline="")
    byte, number = start
    consumed: list[str] = []
    pushed_back: deque[str] = deque()

    def next_line() -> str:
        line = pushed_back.popleft() if pushed_back else text.readline(limits.MAX_REQUEST_BYTES)
        if len(line) == limits.MAX_REQUEST_BYTES:
            raise OverLimit(f"Line {number:,} is too long.", limit="MAX_REQUEST_BYTES")
        consumed.append(line)
        return line

    while True:
        consumed.clear()
        value: list[str] | BadLine
        try:
            reader = csv.reader(
                iter(next_line, ""), delimiter=separator, skipinitialspace=is_spaced, strict=True
            )
            value = [cell.replace("\0", "\ufffd") for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            # An open quote has swallowed the lines after it, which may be good.
            pushed_back.extendleft(filter(None, reversed(consumed[1:])))
            del consumed[1:]
            if separator == "\t":  # Most programs write TSV with no quoting at all.
                value = consumed[0].rstrip("\r\n").replace("\0", "\ufffd").split("\t")
            else:
                value = BadLine('A quote is not closed, or text follows it. Write a quote in a cell as "".')
        byte += len("".join(consumed).encode())
        yield FileLine(number, value, FilePosition(byte, number + len(consumed)))
        number += len(consumed)


# A spreadsheet quotes a copied cell only if it holds a tab, line break or quote. Any other quotes are part
# of the cell's text, and the csv module would drop them.
_PASTED_CELL = re.compile(r'(?:"(?=[^"]*+""|[^"\t\n]*+[\t\n])((?:[^"]++|"")*+)"|([^\t\n]*+))([\t\n])')


def read_pasted(text: str) -> list[dict[str, str]]:
    """The first line names the columns. Every cell is text."""
    header, *lines = [line for line in _pasted_lines(text) if any(line)] or [[]]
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


def _pasted_lines(text: str) -> Iterator[list[str]]:
    line = []
    for quoted, plain, end in _PASTED_CELL.findall(f"{text}\n"):
        line.append(quoted.replace('""', '"') or plain)
        if end == "\n":
            yield line
            line = []
