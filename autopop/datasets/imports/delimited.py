"""Reads CSV and TSV."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import IO

from autopop import limits
from autopop.datasets.imports import exported, headers
from autopop.datasets.imports.layout import NOT_UTF8, BadLine, Layout, Line, Options, Position, unreadable
from autopop.datasets.table_cells import unguarded
from autopop.errors import OverLimit

SEPARATORS = (",", "\t", ";", "|")
_DECLARED = re.compile(rb'"?sep=([,;\t|])"?(?:\r\n?|\n)', re.IGNORECASE)  # Excel's hint
_UNDECODED = re.compile("[\udc80-\udcff]")

# A quote straight after a letter or digit, as in 5", opens no quoted text.
_TEXT = re.compile(rb'(?:(?<!\w)"[^"]*+"?|, |[^,;\t|\r\n])++')
_OUTLINE_BYTES = 20_000

csv.field_size_limit(limits.MAX_REQUEST_BYTES)


def layout_of(head: bytes, options: Options, *, is_tsv: bool) -> Layout:
    declared = _DECLARED.match(head)
    start = Position(declared.end(), 2) if declared else Position(0, 1)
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
    # A header that could not be read is no title, to be passed over.
    for row in rows[: index + 1]:
        if isinstance(row.value, BadLine) and (row is header or not options.header_line):
            raise unreadable(f"Line {row.number}: {row.value}")
    if sum(cell.count("\ufffd") for cell in header.value) * 3 > len("".join(header.value)):
        raise unreadable(NOT_UTF8)
    is_spaced = len(header.value) > 1 and not header.value[0].startswith(" ")
    is_spaced = is_spaced and all(cell.startswith(" ") for cell in header.value[1:])
    if is_spaced:
        spaced = _rows(io.BytesIO(head), start, separator, is_spaced=True)
        header = next((row for row in spaced if row.number == header.number), header)
        is_spaced = not isinstance(header.value, BadLine)
    names = (header if is_spaced else rows[index]).value
    added = exported.added_columns(list(map(unguarded, names)))
    return Layout(
        "csv",
        start=header.end.byte,
        first_line=header.end.line,
        names=headers.names_of(
            list(map(unguarded, names)) if added else names, line=header.number, is_exact=bool(added)
        ),
        separator=separator,
        is_spaced=is_spaced,
        added=added,
        notes=headers.note_above([_cells(row) for row in rows[:index]], line=header.number),
    )


def _cells(row: Line) -> list[str]:
    return [] if isinstance(row.value, BadLine) else row.value


def _guess_separator(head: bytes) -> str | None:
    """The library is shown each run of text as one letter, because prose and JSON in cells mislead it."""
    import clevercsv  # slow to import, and seldom needed

    outline = b"\n".join(_TEXT.sub(b"x", head)[:_OUTLINE_BYTES].splitlines()[: headers.SAMPLE_ROWS])
    dialect = clevercsv.Detector().detect(outline.decode(), delimiters=SEPARATORS)
    return dialect.delimiter if dialect else None


def read(file: IO[bytes], layout: Layout, start: Position) -> Iterator[Line]:
    for number, cells, end in _rows(file, start, layout.separator, is_spaced=layout.is_spaced):
        if not isinstance(cells, BadLine):
            cells = headers.record(layout.names, list(map(unguarded, cells)) if layout.added else cells)
        yield Line(number, cells, end)


def _rows(file: IO[bytes], start: Position, separator: str, *, is_spaced: bool = False) -> Iterator[Line]:
    file.seek(start.byte)
    text = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
    byte, number = start
    taken: list[str] = []
    again: deque[str] = deque()

    def take() -> str:
        line = again.popleft() if again else text.readline(limits.MAX_REQUEST_BYTES)
        if len(line) == limits.MAX_REQUEST_BYTES:
            raise OverLimit(f"Line {number:,} is too long.", limit="MAX_REQUEST_BYTES")
        taken.append(line)
        return line

    while True:
        taken.clear()
        value: list[str] | BadLine
        try:
            reader = csv.reader(iter(take, ""), delimiter=separator, skipinitialspace=is_spaced, strict=True)
            value = [cell.replace("\0", "\ufffd") for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            # An open quote has swallowed the lines after it, which may be good.
            again.extendleft(filter(None, reversed(taken[1:])))
            del taken[1:]
            if separator == "\t":  # most programs write TSV with no quoting at all
                value = taken[0].rstrip("\r\n").replace("\0", "\ufffd").split("\t")
            else:
                value = BadLine('A quote is not closed, or text follows it. Write a quote in a cell as "".')
        whole = "".join(taken)
        if not whole.isascii() and _UNDECODED.search(whole):
            value = BadLine(NOT_UTF8)
        byte += len(whole.encode(errors="surrogateescape"))
        yield Line(number, value, Position(byte, number + len(taken)))
        number += len(taken)
