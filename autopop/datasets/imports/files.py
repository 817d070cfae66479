"""Tells a file's format, and reads it from any position that an earlier reading reached."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from autopop import limits
from autopop.datasets.imports import delimited, documents, uploads, workbooks
from autopop.datasets.imports.layout import Layout, Line, Options, Position, unreadable
from autopop.models import Import

HEAD_BYTES = 2 * limits.MIB
_JSON_OPENING = re.compile(rb'\s*(?:\{\s*["}]|\[\s*[\[{\]])')


def layout_of(job: Import, options: Options) -> Layout:
    file = uploads.open_file(job)
    head = file.read(HEAD_BYTES)
    if head.startswith(uploads.ZIP):
        return workbooks.layout_of(file, options)
    if not head.strip():
        raise unreadable("The file is empty.")
    suffix = PurePath(job.file_name).suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or _JSON_OPENING.match(head):
        is_jsonl = suffix in (".jsonl", ".ndjson")
        return documents.layout_of(head, is_jsonl=is_jsonl, of_conversations=bool(job.source_id))
    if suffix == ".xlsx":
        raise unreadable("This is not an xlsx workbook. Save it again as xlsx or CSV.")
    return delimited.layout_of(head, options, is_tsv=suffix == ".tsv")


def read(job: Import, layout: Layout, start: Position) -> Iterator[Line]:
    readers = {"csv": delimited.read, "xlsx": workbooks.read}
    return readers.get(layout.format, documents.read)(uploads.open_file(job), layout, start)
