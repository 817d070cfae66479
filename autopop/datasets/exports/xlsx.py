"""A table as an Excel workbook, sent as it is made. The libraries for this must finish the file first."""

import io
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from functools import cache
from html import escape
from itertools import chain
from typing import IO, Any

from autopop import limits
from autopop.datasets.export_format import LONG_CELLS, shortened
from autopop.datasets.exports import tables
from autopop.datasets.exports.contents import Export
from autopop.text import jsontext

SHEET_ROWS = 1_048_576
SHEET_BYTES = 1024 * limits.MIB  # so that no part needs Zip64, which Excel reads badly
CELL_UNITS = 32_767  # of UTF-16
PART_CHARACTERS = 16_000  # which fit in a cell even at two units each
CHUNK_BYTES = 64 * 1024

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f"{_SCHEMAS}/spreadsheetml/2006/main"
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_RELATIONS_TYPE = "application/vnd.openxmlformats-package.relationships+xml"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
CONTENT_TYPE = f"{_TYPE}.sheet"

# What XML cannot hold is written _xHHHH_, and so is the underscore of text that looks like that.
_UNWRITABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4})")


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self.held = bytearray()

    def write(self, data: Any) -> int:
        self.held += data
        return len(data)

    def take(self) -> bytes:
        taken, self.held = bytes(self.held), bytearray()
        return taken


class _Workbook:
    def __init__(self, archive: zipfile.ZipFile, pipe: _Pipe, long_cells: IO[bytes]) -> None:
        self.archive, self.pipe, self.long_cells = archive, pipe, long_cells
        self.sheets: list[str] = []

    def write_table(self, title: str, header: list[str], rows: Iterator[list[Any]]) -> Iterator[bytes]:
        """On as many sheets as it takes, each with the header."""
        yield from self._write_sheet(title, chain([header], rows))
        for number, first in enumerate(rows, 2):
            yield from self._write_sheet(f"{title} {number}", chain([header, first], rows))

    def _write_sheet(self, title: str, rows: Iterable[list[Any]]) -> Iterator[bytes]:
        self.sheets.append(title)
        with self.archive.open(f"xl/worksheets/sheet{len(self.sheets)}.xml", "w") as sheet:
            size = sheet.write(f'<worksheet xmlns="{_MAIN}"><sheetData>'.encode())
            for number, row in enumerate(rows, 1):
                cells = (self._cell(f"{_letters(n)}{number}", v) for n, v in enumerate(row) if v is not None)
                size += sheet.write(f'<row r="{number}">{"".join(cells)}</row>'.encode())
                if len(self.pipe.held) > CHUNK_BYTES:
                    yield self.pipe.take()
                if number == SHEET_ROWS or size > SHEET_BYTES:
                    break
            sheet.write(b"</sheetData></worksheet>")

    def _cell(self, place: str, value: Any) -> str:
        if isinstance(value, bool):
            return f'<c r="{place}" t="b"><v>{value:d}</v></c>'
        # Excel would round a longer whole number.
        if isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**15):
            return f'<c r="{place}"><v>{value}</v></c>'
        text = jsontext.as_text(value)
        if len(text) > PART_CHARACTERS and len(text.encode("utf-16-le")) > 2 * CELL_UNITS:
            parts = [text[n : n + PART_CHARACTERS] for n in range(0, len(text), PART_CHARACTERS)]
            self.long_cells.write(jsontext.encode([self.sheets[-1], place, *parts]) + b"\n")
            text = shortened(parts[0], place=place)
        text = _UNWRITABLE.sub(lambda found: f"_x{ord(found[0]):04X}_", escape(text, quote=False))
        text = text.replace("\r", "&#13;")
        return f'<c r="{place}" t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'

    def write_index(self) -> None:
        paths = {n: f"worksheets/sheet{n}.xml" for n in range(1, len(self.sheets) + 1)}
        sheets = "".join(
            f'<sheet name="{s}" sheetId="{n}" r:id="r{n}"/>' for n, s in enumerate(self.sheets, 1)
        )
        kinds = {"workbook.xml": "sheet.main"} | dict.fromkeys(paths.values(), "worksheet")
        types = "".join(
            f'<Override PartName="/xl/{p}" ContentType="{_TYPE}.{k}+xml"/>' for p, k in kinds.items()
        )
        for path, content in {
            "xl/workbook.xml": f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONS}">'
            f"<sheets>{sheets}</sheets></workbook>",
            "xl/_rels/workbook.xml.rels": _relations("worksheet", paths),
            "_rels/.rels": _relations("officeDocument", {1: "xl/workbook.xml"}),
            "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
            f'<Default Extension="rels" ContentType="{_RELATIONS_TYPE}"/>'
            f'<Default Extension="xml" ContentType="application/xml"/>{types}</Types>',
        }.items():
            self.archive.writestr(path, content)


def as_xlsx(lines: Export) -> Iterator[bytes]:
    pipe = _Pipe()
    with (
        tempfile.TemporaryFile() as long_cells,
        zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        book = _Workbook(archive, pipe, long_cells)
        yield from book.write_table("Rows", tables.header(lines), chain.from_iterable(tables.body(lines)))
        if long_cells.tell():
            long_cells.seek(0)
            header = ["Sheet", "Cell", "Text, in parts from left to right"]
            yield from book.write_table(LONG_CELLS, header, map(jsontext.decode, long_cells))
        book.write_index()
    yield pipe.take()


@cache
def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def _relations(kind: str, targets: dict[int, str]) -> str:
    each = (f'<Relationship Id="r{n}" Type="{_RELATIONS}/{kind}" Target="{t}"/>' for n, t in targets.items())
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(each)}</Relationships>'
