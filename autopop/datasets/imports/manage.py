"""Uploading, previewing, starting and ending an import."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal
from uuid import UUID

import msgspec
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.files import File
from django.db import transaction

from autopop.datasets.export_format import is_exported
from autopop.datasets.imports import files
from autopop.datasets.imports.base import (
    BadLine,
    FileLayout,
    FileLine,
    FilePosition,
    Importer,
    ImportOptions,
    PreparedLine,
    unreadable,
)
from autopop.datasets.imports.row_importer import RowImporter
from autopop.datasets.imports.session_importer import MESSAGES, SessionImporter
from autopop.datasets.rows import check_column_names
from autopop.db import clock, leases, queue
from autopop.errors import OverLimit, describe
from autopop.models import Dataset, Import, ImportStatus, Source
from autopop.text import jsontext
from autopop.traffic import tombstones

PREVIEW_LINES = 20
PREVIEW_CHARACTERS = 200


@dataclass
class ImportPreview:
    layout: FileLayout
    mapping: dict[str, str | None]
    key: str
    lines: list[dict[str, str]]  # the start of each cell
    errors: list[dict[str, Any]]
    known_ids: int = 0  # of sessions in these lines, which the source already has


def target_of(job: Import, options: ImportOptions, layout: FileLayout) -> Importer:
    return RowImporter(job, options, layout) if job.dataset_id else SessionImporter(job, options)


def prepare(target: Importer, line: FileLine) -> PreparedLine | str:
    """The line as it waits to be stored, or what is wrong with it."""
    if isinstance(line.value, BadLine):
        return str(line.value)
    try:
        return target.prepare(line.value)
    except BadLine as error:
        return str(error)
    except (ValidationError, OverLimit) as error:
        return describe(error)


@transaction.atomic
def upload(
    into: Source | Dataset,
    file: "File[Any]",
    *,
    encoding: str = "",
    options: ImportOptions | None = None,
    by: User | None = None,
) -> Import:
    """Keep the file as a draft."""
    options = options or ImportOptions()
    job = Import.objects.create(
        team_id=into.team_id,
        source=into if isinstance(into, Source) else None,
        dataset=into if isinstance(into, Dataset) else None,
        file_name=jsontext.storable(file.name or "file")[-255:],
        options=options.model_dump(),
        started_by=by,
        created_at=clock.now(),
    )
    job.size = files.keep(job, file, encoding=encoding or "utf-8")
    job.save(update_fields=["size"])
    return job


def preview(job: Import, options: ImportOptions) -> ImportPreview:
    """What would become of the first lines."""
    if job.status != ImportStatus.DRAFT:
        raise ValidationError("This import has been started or cancelled. Upload the file again.")
    layout = files.layout_of(job, options)
    target = target_of(job, options, layout)
    if layout.added and job.dataset_id:
        layout.notes.append("This is an export from autopop, so the columns that it added are left out.")
    lines = files.read(job, layout, FilePosition(layout.start, layout.first_line))
    shown = ImportPreview(layout, {}, "", [], [])
    names = dict.fromkeys(filter(None, layout.names))
    lists: set[str] = set()
    session_ids: set[str] = set()
    has_own_keys = False
    for line in islice((line for line in islice(lines, 10_000) if line.value is not None), PREVIEW_LINES):
        if isinstance(prepared := prepare(target, line), str):
            shown.errors.append({"line": line.number, "message": prepared})
        else:
            session_ids.add(prepared.group[1])
        if isinstance(line.value, dict) or (job.source_id and isinstance(line.value, list)):
            columns = target.columns(line.value)
            names |= dict.fromkeys(columns)
            shown.lines.append({n: jsontext.as_text(v)[:PREVIEW_CHARACTERS] for n, v in columns.items()})
            has_own_keys |= is_exported(line.value)
            if isinstance(target, SessionImporter):
                lists.update(target.message_lists(columns))
    if not shown.lines and not shown.errors:
        raise unreadable("The file has no data: nothing follows its header, or its list is empty.")
    mapping = target.mapping([name for name in names if name not in lists])
    shown.mapping = {name: mapping.get(name, MESSAGES) for name in names}
    if isinstance(target, RowImporter):
        shown.key = (options.key or "") if has_own_keys else target.key_column(names)
    elif job.source:
        shown.known_ids = len(job.source.sessions.filter(external_id__among=session_ids).values("pk"))
    return shown


def start(job: Import, options: ImportOptions) -> Import:
    shown = preview(job, options)
    _check(job, options, shown)
    Import.objects.filter(pk=job.pk, status=ImportStatus.DRAFT).update(
        status=ImportStatus.QUEUED,
        options=options.model_dump(),
        layout=msgspec.to_builtins(shown.layout),
        read_bytes=shown.layout.start,
        next_line=shown.layout.first_line,
    )
    queue.wake(queue.RUN_IMPORT, job.pk)
    job.refresh_from_db()
    return job


def _check(job: Import, options: ImportOptions, shown: ImportPreview) -> None:
    # JSON may have a key further down that its first lines lack.
    for field, names in {"mapping": list(options.mapping), "key": [options.key or ""]}.items():
        if shown.layout.names and (unknown := [n for n in names if n and n not in shown.mapping]):
            problem = f"The file has no column “{unknown[0][:40]}”. It has: {', '.join(shown.mapping)}."
            raise ValidationError({field: problem})
    kept = Counter(filter(None, shown.mapping.values()))
    check_column_names(filter(None, options.mapping.values()), field="mapping")
    if twice := [name for name, count in kept.items() if count > 1 and (job.dataset_id or name != MESSAGES)]:
        raise ValidationError({"mapping": f"Two columns would both be “{twice[0]}”. Change one."})
    if shown.mapping and not kept:
        raise ValidationError({"mapping": "Every column is left out. Keep at least one."})
    if job.source_id and shown.layout.names and MESSAGES not in kept:
        if not ({"role", "content"} <= kept.keys() or kept.keys() & {"input", "output"}):
            raise ValidationError(
                {"mapping": "Say which columns hold the role and the content, or the input and the output."}
            )
        if "content" in kept and "session" not in kept:
            raise ValidationError({"mapping": "Say which column holds the session id."})


@transaction.atomic
def accept(job: Import, offer: Literal["restore", "update"]) -> None:
    """Set this option. A completed import then goes on with the lines that it held."""
    job = Import.objects.locked().get(pk=job.pk)
    if job.is_active and not job.options.get(offer):
        raise ValidationError("This import is still running. Ask again when it has completed.")
    if job.status not in Import.OPEN and not job.has_open_offer:
        raise ValidationError(
            f"Its lines are no longer kept. Import the file again, and choose to {offer} rows."
        )
    job.options[offer] = True
    if job.has_open_offer:
        job.status, job.finished_at = ImportStatus.QUEUED, None
        queue.wake(queue.RUN_IMPORT, job.pk)
    job.save(update_fields=["options", "status", "finished_at"])


@transaction.atomic
def end(job: Import, status: ImportStatus, *, error: str = "") -> None:
    """What it has added stays. The file goes now, and a worker clears away the lines."""
    still_open = Import.objects.filter(pk=job.pk, status__in=Import.OPEN)
    if still_open.update(status=status, error=error, finished_at=clock.now(), **leases.FREE):
        job.chunks.all().delete()
        redact_errors(job.pk)
        queue.wake(queue.RUN_IMPORT, job.pk)


def cancel(job: Import) -> None:
    end(job, ImportStatus.CANCELLED)


MESSAGE = "This line was erased."


def marks_of(job: Import, value: object) -> dict[str, list[str]]:
    """What a bad line's entry is to keep, given what the line held."""
    if not job.source:
        return {}
    ids = SessionImporter(job, ImportOptions(**job.options)).ids_of(value)
    return {"digests": [digest.hex for digest in tombstones.digests_of(job.source, **ids)]}


@transaction.atomic
def redact_errors(import_id: int, *, quotes_erased: Callable[[str], bool] = lambda message: False) -> None:
    if not (job := Import.objects.locked().filter(pk=import_id, error_count__gt=0).first()):
        return
    erased = tombstones.look_up(job.team_id, (digest for entry in job.errors for digest in _digests(entry)))
    for entry in job.errors:
        if erased.keys() & _digests(entry) or quotes_erased(entry["message"]):
            job.error = job.error.replace(entry["message"], MESSAGE)
            entry.update(message=MESSAGE, digests=[])
    job.save(update_fields=["errors", "error"])


def _digests(entry: dict[str, Any]) -> set[UUID]:
    return {UUID(digest) for digest in entry.get("digests", ())}
