from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import pydantic
from django.core.exceptions import SuspiciousOperation, ValidationError
from django.db import transaction
from django.http.multipartparser import MultiPartParserError
from pydantic import Field

from autopop.api.base import Request, Router, fill, find, find_dataset
from autopop.datasets.imports import files, manage
from autopop.datasets.imports.base import ImportOptions
from autopop.models import Dataset, Import, ImportStatus, Source
from autopop.teams import flags
from autopop.text import jsontext

router = Router("Imports", flag=None)
of_datasets = Router("Imports", flag=flags.EVALUATIONS)


class Upload(ImportOptions):
    encoding: str = Field("utf-8", description="Of a text file that has no byte-order mark.")
    draft: bool = Field(False, description="Only keep the file, to preview it and start it later.")


def _describe_upload() -> dict[str, Any]:
    """The endpoints read the form themselves, so that they can refuse a long one unread."""
    fields = Upload.model_json_schema()["properties"]
    fields["file"] = {"type": "string", "format": "binary"}
    fields["mapping"] = {"type": "string", "description": f"As JSON. {fields['mapping']['description']}"}
    schema = {"type": "object", "properties": fields, "required": ["file"]}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


@dataclass
class LineError:
    line: int
    message: str


@dataclass
class ImportOut:
    id: int
    status: ImportStatus
    file_name: str
    source: str | None
    dataset: str | None
    percent: int
    imported: Annotated[int, Field(description="Rows added, or sessions added or changed.")]
    duplicates: Annotated[int, Field(description="Those that were there already.")]
    deleted: Annotated[int, Field(description="Lines left out because their rows are deleted.")]
    changed: Annotated[int, Field(description="Lines left out although they differ from their rows.")]
    erased: Annotated[int, Field(description="Rows or sessions left out because they are erased.")]
    restored: Annotated[int, Field(description="Deleted rows that it brought back.")]
    updated: Annotated[int, Field(description="Rows that it gave other cells.")]
    joined: Annotated[int, Field(description="Known sessions to which it gave new messages.")]
    kept_apart: Annotated[
        int, Field(description="Sessions given a new id, as another conversation has theirs.")
    ]
    errors: Annotated[list[LineError], Field(description="The first 100 bad lines.")]
    error_count: int
    error: Annotated[str, Field(description="Why it failed.")]
    notes: Annotated[list[str], Field(description="What was left out of the file, such as a title.")]
    created_at: datetime
    finished_at: datetime | None


@dataclass
class ImportPreviewOut:
    mapping: Annotated[dict[str, str | None], Field(description="As given, or else as guessed.")]
    key: str
    lines: Annotated[list[dict[str, str]], Field(description="The first lines, with long cells cut short.")]
    errors: list[LineError]
    known_ids: Annotated[int, Field(description="How many of these lines' session ids the source has.")]
    notes: list[str]


def _find(request: Request, job: int) -> Import:
    found = find(request.auth.imports.all(), "import", cure="Use the id that uploading it gave.", pk=job)
    if found.dataset_id:
        flags.require(flags.EVALUATIONS, found.team_id)
    return found


def _show(job: Import) -> ImportOut:
    names = {"source": job.source and job.source.name, "dataset": job.dataset and job.dataset.name}
    errors = [LineError(entry["line"], entry["message"]) for entry in job.errors]
    return fill(ImportOut, job, **names, errors=errors, notes=job.layout.get("notes", []))


def _read_form(request: Request) -> tuple[Any, Upload]:
    files.check_request(request.headers.get("Content-Length"))
    try:
        file, fields = request.FILES.get("file"), request.POST.dict()
    except (MultiPartParserError, SuspiciousOperation):
        file = None
    if file is None:
        raise ValidationError({"file": "Send the file as multipart/form-data, as `curl -F file=@NAME` does."})
    given: dict[str, Any] = {name: jsontext.storable(text) for name, text in fields.items() if text}
    if "key" in fields:
        given.setdefault("key", "")
    if "mapping" in given:
        given["mapping"] = jsontext.parse_if_json(given["mapping"])
    try:
        return file, Upload(**given)
    except pydantic.ValidationError as error:
        raise ValidationError({str(each["loc"][0]): f"{each['msg']}." for each in error.errors()}) from None


def _import(request: Request, into: Source | Dataset) -> ImportOut:
    file, form = _read_form(request)
    options = ImportOptions(**form.model_dump(exclude={"encoding", "draft"}))
    with transaction.atomic():  # a file that is refused is not kept
        job = manage.upload(into, file, encoding=form.encoding, options=options)
        return _show(job if form.draft else manage.start(job, options))


def _options(job: Import, changes: ImportOptions) -> ImportOptions:
    return ImportOptions(**job.options | changes.model_dump(exclude_unset=True))


@router.post("/sources/{source}/imports", response={202: ImportOut}, openapi_extra=_describe_upload())
def import_sessions(request: Request, source: str) -> ImportOut:
    """Conversations from JSON, JSONL, CSV, TSV or xlsx. They count as ended."""
    return _import(request, find(request.auth.sources.all(), "source", name=source))


@of_datasets.post("/datasets/{dataset}/imports", response={202: ImportOut}, openapi_extra=_describe_upload())
def import_rows(request: Request, dataset: str) -> ImportOut:
    """Rows from CSV, TSV, xlsx, JSON or JSONL. Importing the same file again adds nothing."""
    return _import(request, find_dataset(request, dataset))


@router.get("/imports/{int:job}", response=ImportOut)
def read_import(request: Request, job: int) -> ImportOut:
    return _show(_find(request, job))


@router.post("/imports/{int:job}/preview", response=ImportPreviewOut)
def preview_import(request: Request, job: int, body: ImportOptions = ImportOptions()) -> ImportPreviewOut:  # noqa: B008
    """What would become of a draft's first lines. It changes nothing."""
    found = _find(request, job)
    shown = manage.preview(found, _options(found, body))
    return fill(ImportPreviewOut, shown, notes=shown.layout.notes)


@router.post("/imports/{int:job}/start", response={202: ImportOut})
def start_import(request: Request, job: int, body: ImportOptions = ImportOptions()) -> ImportOut:  # noqa: B008
    found = _find(request, job)
    return _show(manage.start(found, _options(found, body)))


@router.post("/imports/{int:job}/restore", response={202: ImportOut})
def restore_rows(request: Request, job: int) -> ImportOut:
    """Brings back the rows that it counts as `deleted`, for a day after it has completed."""
    manage.accept(_find(request, job), "restore")
    return _show(_find(request, job))


@router.post("/imports/{int:job}/update", response={202: ImportOut})
def update_changed_rows(request: Request, job: int) -> ImportOut:
    """Applies the lines that it counts as `changed`, for a day after it has completed."""
    manage.accept(_find(request, job), "update")
    return _show(_find(request, job))


@router.post("/imports/{int:job}/cancel", response=ImportOut)
def cancel_import(request: Request, job: int) -> ImportOut:
    """What it has added stays."""
    manage.cancel(_find(request, job))
    return _show(_find(request, job))
