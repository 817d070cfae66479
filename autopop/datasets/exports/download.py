"""Sends an export in the chosen format as a streamed response, for both the API and the pages."""

import zlib
from collections.abc import Iterator
from typing import Literal

from django.core.exceptions import ValidationError
from django.utils.http import content_disposition_header
from pydantic import BaseModel, Field

from autopop.datasets.exports import fine_tuning, parquet, tables, xlsx
from autopop.datasets.exports.contents import Export, ExportLine
from autopop.server.downloads import Download
from autopop.text import jsontext

CONTENT_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": xlsx.CONTENT_TYPE,
    "parquet": parquet.CONTENT_TYPE,
    "jsonl": "application/x-ndjson",
    "openai": "application/x-ndjson",
}
GZIP_TYPE = "application/gzip"


class ExportOptions(BaseModel):
    format: Literal["csv", "xlsx", "parquet", "jsonl", "openai"] = "csv"
    gzip: bool = Field(False, description="Compress the file, and add `.gz` to its name.")
    skip_unusable: bool = Field(False, description="For `openai`: leave out rows that cannot be examples.")
    allow_cut_history: bool = Field(
        False, description="For `openai`: export rows that have only the end of their history too."
    )


def download(export: Export, options: ExportOptions, *, team_id: int) -> Download:
    match options.format:
        case "csv":
            chunks = tables.as_csv(export)
        case "xlsx":
            chunks = xlsx.as_xlsx(export)
        case "parquet":
            chunks = parquet.as_parquet(export)
        case "jsonl":
            chunks = (b"".join(map(_as_jsonl, batch)) for batch in export.batches())
        case "openai":
            choices = options.model_dump(exclude={"format", "gzip"})
            fine_tuning.check(export, **choices)
            chunks = fine_tuning.as_examples(export, **choices)
    name = f"{export.name}.{'openai.jsonl' if options.format == 'openai' else options.format}"
    chunks, content_type = _ending_with_any_error(chunks), CONTENT_TYPES[options.format]
    if options.gzip:
        chunks, content_type, name = _gzipped(chunks), GZIP_TYPE, f"{name}.gz"
    headers = {"Content-Disposition": content_disposition_header(True, name), "Cache-Control": "no-store"}
    return Download(chunks, team_id=team_id, content_type=content_type, headers=headers)


def _gzipped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """After an error the file lacks gzip's trailer, so that whatever unpacks it reports it as cut off."""
    packer = zlib.compressobj(wbits=16 + zlib.MAX_WBITS)
    for chunk in chunks:
        yield packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH)
    yield packer.flush()


def _as_jsonl(line: ExportLine) -> bytes:
    return jsontext.encode({name: value for name, value in line.items() if name != "version_id"}) + b"\n"


def _ending_with_any_error(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """On an error the server breaks off the transfer. A proxy may hide that, so the file says so too."""
    try:
        yield from chunks
    except Exception as error:
        cause = " ".join(error.messages) if isinstance(error, ValidationError) else "The log says why."
        yield f'"EXPORT FAILED, so this file is incomplete. {cause} Export it again.'.encode()
        raise
