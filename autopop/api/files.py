"""Endpoints that import files into a source or dataset, and that export rows or results as files."""

from datetime import datetime
from typing import Annotated, Any

import pydantic
from django.core.exceptions import SuspiciousOperation, ValidationError
from django.db import transaction
from django.http import StreamingHttpResponse
from django.http.multipartparser import MultiPartParserError
from ninja import Query
from pydantic import Field

from autopop.api.base import Out, Request, Router, find
from autopop.api.datasets import find_dataset
from autopop.api.rows import SEARCH
from autopop.api.runs import find_run
from autopop.api.sessions import MessageOut, show_message
from autopop.api.snapshots import SnapshotName, snapshot_if_named
from autopop.datasets.exports import contents
from autopop.datasets.exports.download import CONTENT_TYPES, GZIP_TYPE, ExportOptions, download
from autopop.datasets.imports import dry_run, files, manage
from autopop.datasets.imports.base import ImportOptions
from autopop.datasets.search import RowSearch
from autopop.models import Dataset, Import, ImportStatus, Source
from autopop.runs import export
from autopop.runs.result_search import ResultSearch
from autopop.teams import flags
from autopop.text import jsontext

router = Router("Imports", flag=None)
datasets_router = Router("Imports", flag=flags.EVALUATIONS)
exports_router = Router("Exports", flag=flags.EVALUATIONS)

FILE: dict[str, Any] = {
    "responses": {200: {"content": {kind: {} for kind in [*CONTENT_TYPES.values(), GZIP_TYPE]}}}
}


class Upload(ImportOptions):
    encoding: str = Field("utf-8", description="The encoding of a text file with no byte-order mark.")
    draft: bool = Field(False, description="Only keep the file, to preview it and start it later.")


class LineError(Out):
    line: int
    message: str


class ImportCounts(Out):
    imported: Annotated[int, Field(description="Rows added, or sessions added or changed.")]
    duplicates: Annotated[int, Field(description="Rows or sessions that were already there.")]
    deleted: Annotated[int, Field(description="Lines left out because their rows are deleted.")]
    changed: Annotated[int, Field(description="Lines left out although they differ from their rows.")]
    erased: Annotated[int, Field(description="Rows or sessions left out because they are erased.")]
    restored: Annotated[int, Field(description="Deleted rows that were restored.")]
    updated: Annotated[int, Field(description="Rows whose cells were updated.")]
    joined: Annotated[int, Field(description="Existing sessions that got new messages.")]
    kept_apart: Annotated[int, Field(description="Sessions that got a new id, as theirs was taken.")]
    skipped: Annotated[int, Field(description="Traces that held no conversation.")]
    errors: Annotated[list[LineError], Field(description="The first 100 bad lines.")]
    error_count: int
    notes: Annotated[list[str], Field(description="What was left out of the file, or looks misread.")]
    format: Annotated[str, Field(description="The format that was recognised.")]


class ImportOut(ImportCounts):
    id: int
    status: ImportStatus
    file_name: str
    source: str | None
    dataset: str | None
    percent: int
    error: Annotated[str, Field(description="Why it failed.")]
    created_at: datetime
    finished_at: datetime | None


class ConversationOut(Out):
    id: str
    user: str
    tags: list[str]
    metadata: dict[str, Any]
    message_count: int
    messages: Annotated[list[MessageOut], Field(description="A long conversation has only its first.")]


class ImportPreviewOut(ImportCounts):
    is_whole_file: Annotated[bool, Field(description="If not, the counts are those of the file's start.")]
    conversations: Annotated[list[ConversationOut], Field(description="The first three that would change.")]
    mapping: Annotated[dict[str, str | None], Field(description="The mapping given, or else the guess.")]
    key: str
    lines: Annotated[list[dict[str, str]], Field(description="The first lines, with long cells cut short.")]
    known_ids: Annotated[int, Field(description="How many of their session ids are already in the source.")]


def _describe_upload() -> dict[str, Any]:
    """Describes the form for OpenAPI. Endpoints parse it themselves, after they have checked its size."""
    fields = Upload.model_json_schema()["properties"]
    fields["file"] = {"type": "string", "format": "binary"}
    fields["mapping"] = {"type": "string", "description": f"As JSON. {fields['mapping']['description']}"}
    schema = {"type": "object", "properties": fields, "required": ["file"]}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


def _find(request: Request, job: int) -> Import:
    found = find(request.auth.imports.all(), "import", hint="Use the id that uploading it gave.", pk=job)
    if found.dataset_id:
        flags.require(flags.EVALUATIONS, found.team_id)
    return found


def _show(job: Import) -> ImportOut:
    names = {"source": job.source and job.source.name, "dataset": job.dataset and job.dataset.name}
    return ImportOut.of(job, **names, **_findings(job))


def _findings(job: Import) -> dict[str, Any]:
    errors = [LineError(entry["line"], entry["message"]) for entry in job.errors]
    return {"errors": errors, "notes": job.layout.get("notes", []), "format": manage.format_title(job)}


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
    with transaction.atomic():  # A rejected file is not kept.
        job = manage.upload(into, file, encoding=form.encoding, options=options)
        return _show(job if form.draft else manage.start(job, options))


def _options(job: Import, changes: ImportOptions) -> ImportOptions:
    return ImportOptions(**job.options | changes.model_dump(exclude_unset=True))


@router.post("/sources/{source}/imports", response={202: ImportOut}, openapi_extra=_describe_upload())
def import_sessions(request: Request, source: str) -> ImportOut:
    """Conversations, or another tool's traces, from JSON, JSONL, CSV, TSV, xlsx or Parquet."""
    return _import(request, find(request.auth.sources.all(), "source", name=source))


@datasets_router.post(
    "/datasets/{dataset}/imports", response={202: ImportOut}, openapi_extra=_describe_upload()
)
def import_rows(request: Request, dataset: str) -> ImportOut:
    """Rows from CSV, TSV, xlsx, Parquet, JSON or JSONL. Importing the same file again adds nothing."""
    return _import(request, find_dataset(request, dataset))


@router.get("/imports/{int:job}", response=ImportOut)
def read_import(request: Request, job: int) -> ImportOut:
    return _show(_find(request, job))


@router.post("/imports/{int:job}/preview", response=ImportPreviewOut)
def preview_import(request: Request, job: int, body: ImportOptions = ImportOptions()) -> ImportPreviewOut:  # noqa: B008
    """Shows what a draft would store. It changes nothing."""
    found = _find(request, job)
    options = _options(found, body)
    shown = manage.preview(found, options)
    result = dry_run.run(found, options, shown.layout)
    conversations = [
        ConversationOut.of(session, id=session.external_id, messages=list(map(show_message, messages)))
        for session, messages in result.conversations
    ]
    return ImportPreviewOut.of(
        result.job,
        **_findings(result.job),
        **{name: getattr(shown, name) for name in ("mapping", "key", "lines", "known_ids")},
        is_whole_file=result.is_whole_file,
        conversations=conversations,
    )


@router.post("/imports/{int:job}/start", response={202: ImportOut})
def start_import(request: Request, job: int, body: ImportOptions = ImportOptions()) -> ImportOut:  # noqa: B008
    found = _find(request, job)
    return _show(manage.start(found, _options(found, body)))


@router.post("/imports/{int:job}/restore", response={202: ImportOut})
def restore_rows(request: Request, job: int) -> ImportOut:
    """Restores the rows that the import counts as `deleted`. This works for a day after it completes."""
    manage.accept(_find(request, job), "restore")
    return _show(_find(request, job))


@router.post("/imports/{int:job}/update", response={202: ImportOut})
def update_changed_rows(request: Request, job: int) -> ImportOut:
    """Applies the lines that the import counts as `changed`. This works for a day after it completes."""
    manage.accept(_find(request, job), "update")
    return _show(_find(request, job))


@router.post("/imports/{int:job}/cancel", response=ImportOut)
def cancel_import(request: Request, job: int) -> ImportOut:
    """What the import has already added stays."""
    manage.cancel(_find(request, job))
    return _show(_find(request, job))


@exports_router.get("/datasets/{dataset}/export", response=None, openapi_extra=SEARCH | FILE)
def export_rows(
    request: Request, dataset: str, options: Query[ExportOptions], snapshot: SnapshotName = None
) -> StreamingHttpResponse:
    """The rows that match the search, with their latest scores. The oldest comes first."""
    found = find_dataset(request, dataset)
    besides = [*ExportOptions.model_fields, "snapshot"]
    search = RowSearch(found, request.GET, besides=besides, snapshot=snapshot_if_named(found, snapshot))
    return download(contents.of_rows(found, search), options, team_id=request.auth.pk)


@exports_router.get("/runs/{int:run}/export", response=None, openapi_extra=FILE)
def export_results(
    request: Request,
    run: int,
    options: Query[ExportOptions],
    outcome: str = "",
    evaluator: str = "",
    sort: str = "",
    label: str = "",
) -> StreamingHttpResponse:
    """Exports each result with the cells that were scored. It takes the same filters as listing them."""
    results = export.of_results(find_run(request, run), ResultSearch(outcome, evaluator, sort, label))
    return download(results, options, team_id=request.auth.pk)
