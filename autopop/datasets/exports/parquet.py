"""Writes an export as Parquet, with the columns of a CSV export, each in the type that its cells share.

    1, 2  ->  int64        1, 0.5  ->  double        true, null  ->  bool        1, "a", [2]  ->  string

The types must be known before the first row is written, so the lines first go to a temporary file.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from tempfile import TemporaryFile
from typing import Any

from autopop.datasets.export_format import SCORE_PARTS
from autopop.datasets.exports import tables
from autopop.datasets.exports.contents import Export
from autopop.text import jsontext

CONTENT_TYPE = "application/vnd.apache.parquet"
_CELL_TYPES = ("bool", "int64", "double", "string")  # A column gets the first that fits all its cells.
_ADDED_TYPES = {"row_id": "int64", "turn": "int64", "score": "double", "passed": "bool"}


def as_parquet(export: Export) -> Iterator[bytes]:
    with TemporaryFile() as spool:
        fitting: dict[str, set[str]] = defaultdict(lambda: set(_CELL_TYPES))
        for batch in filter(None, export.batches()):
            spool.write(jsontext.encode(batch) + b"\n")
            for line in batch:
                for name, cell in line["cells"].items():
                    if cell is not None:
                        fitting[name].intersection_update(_types_for(cell))
        spool.seek(0)
        types = {name: min(fitting.get(name) or ["string"], key=_CELL_TYPES.index) for name in export.columns}
        yield from _write(replace(export, batches=lambda: map(jsontext.decode, spool)), types)


def _types_for(cell: Any) -> tuple[str, ...]:
    """The types besides text that hold the cell exactly."""
    if type(cell) is int:
        return ("int64", "double") if abs(cell) <= 2**53 else ("int64",) if abs(cell) < 2**63 else ()
    return ("bool",) if type(cell) is bool else ("double",) if type(cell) is float else ()


def _write(export: Export, cell_types: dict[str, str]) -> Iterator[bytes]:
    import pyarrow as pa  # It is large, and seldom needed.
    import pyarrow.parquet as pq

    known = _ADDED_TYPES | {"occurred_at": pa.timestamp("us", "UTC")}
    added = [known.get(name, "string") for name in [*export.fields, *SCORE_PARTS * len(export.score_names)]]
    added += ["string"] * len(export.note_fields)
    types = [added[0], *map(cell_types.get, export.columns), *added[1:], "string"]
    schema = pa.schema(zip(tables.header(export), types, strict=True))

    def array(values: tuple[Any, ...], kind: Any) -> Any:
        if kind == pa.string() or pa.types.is_timestamp(kind):
            return pa.array([None if each is None else jsontext.as_text(each) for each in values]).cast(kind)
        return pa.array(values, kind)

    with pq.ParquetWriter(sink := BytesIO(), schema, compression="zstd") as writer:
        floats = {name for name, kind in cell_types.items() if kind == "double"}
        for rows in tables.body(export, floats=floats):
            columns = map(array, zip(*rows, strict=True), schema.types)
            writer.write_batch(pa.record_batch(list(columns), schema=schema))
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()
