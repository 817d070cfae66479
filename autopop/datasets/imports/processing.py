"""Works through an import in slices. Each batch commits together with its position."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import compress

import msgspec
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from autopop.datasets.imports import files, manage, staging
from autopop.datasets.imports.base import (
    FileLayout,
    FilePosition,
    Importer,
    ImportOptions,
    LineGroup,
    PreparedLine,
)
from autopop.db import clock, leases, queue
from autopop.errors import OverLimit, describe, is_outage
from autopop.models import ConflictingLine, Import, ImportLine, ImportStatus
from autopop.teams import flags

logger = logging.getLogger(__name__)

SLICE_SECONDS = 2.0
MAX_LISTED_ERRORS = 100
DRAFT_LIFE = timedelta(hours=24)


class _Overtaken(Exception):
    """The import has ended, or another worker has taken it further."""


def sweep() -> None:
    abandoned = Import.objects.filter(status=ImportStatus.DRAFT, created_at__lt=clock.now() - DRAFT_LIFE)
    for job in abandoned:
        manage.end(job, ImportStatus.CANCELLED, error="It was not started within a day.")
    has_lines = Exists(ImportLine.objects.filter(file=OuterRef("pk")))
    has_conflicting_lines = Exists(ConflictingLine.objects.filter(file=OuterRef("pk")))
    has_lapsed_offer = Q(has_conflicting_lines, finished_at__lte=clock.now() - Import.OFFER_LIFE)
    unfinished = Import.objects.filter(Q(status__in=Import.ACTIVE) | has_lines | has_lapsed_offer)
    queue.wake_all(queue.RUN_IMPORT, unfinished.values_list("pk", flat=True))


def step(*, import_id: int) -> None:
    job = Import.objects.filter(pk=import_id).first()
    if job is None or (job.dataset_id and job.is_active and not flags.is_on(flags.EVALUATIONS, job.team_id)):
        return
    if not job.is_active:
        if staging.clear_some(job):
            queue.wake(queue.RUN_IMPORT, job.pk)
        return
    active = Import.objects.filter(pk=import_id, status__in=Import.ACTIVE)
    if (job := leases.claim(active, task=queue.RUN_IMPORT, status=ImportStatus.RUNNING)) is None:
        return
    try:
        _work(job)
    except (_Overtaken, ObjectDoesNotExist):
        return
    except Exception as error:
        if is_outage(error):
            raise
        if not isinstance(error, ValidationError | OverLimit):
            logger.exception("Import %s failed", job.pk)
        manage.end(job, ImportStatus.FAILED, error=describe(error))
    leases.release(job)
    queue.wake(queue.RUN_IMPORT, job.pk)


def _work(job: Import) -> None:
    if job.keeps_crashing:
        raise ValidationError(
            f"Its worker stopped {job.MAX_CRASHES} times at the same place, perhaps for lack of memory. "
            "Split the file and import it again."
        )
    deadline = time.monotonic() + SLICE_SECONDS
    options, layout = ImportOptions(**job.options), msgspec.convert(job.layout, FileLayout)
    target = manage.target_of(job, options, layout)
    if not job.is_read:
        _read(job, target, layout, deadline=deadline)
        return
    while job.cursor < job.lines_read:
        with _batch(job):
            _store(job, target, staging.take(job))
        if time.monotonic() > deadline:
            return
    for is_deleted in compress((False, True), (options.update, options.restore)):
        while job.conflicting_lines.filter(is_deleted=is_deleted).exists():
            with _batch(job):
                _store(job, target, staging.take_held(job, is_deleted=is_deleted))
            if time.monotonic() > deadline:
                return
    if job.error_count and not (
        job.imported or job.duplicates or job.left_out or job.restored or job.updated
    ):
        manage.end(job, ImportStatus.FAILED, error=f"No line could be imported. {job.errors[0]['message']}")
    else:
        manage.end(job, ImportStatus.COMPLETED)


@contextmanager
def _batch(job: Import) -> Iterator[None]:
    with transaction.atomic():
        # The source or dataset comes first in the order of locks, and cannot be deleted while it is held.
        type(job.target).objects.locked().get(pk=job.target.pk)
        place = {name: getattr(job, name) for name in ("read_bytes", "next_line", "is_read", "cursor")}
        if not Import.objects.locked().filter(pk=job.pk, status=ImportStatus.RUNNING, **place):
            raise _Overtaken
        yield
        job.refresh_from_db(fields=["file_name"])  # An erasure may have redacted it.
        job.save()
        leases.renew(job, has_progressed=True)


def _read(job: Import, target: Importer, layout: FileLayout, *, deadline: float) -> None:
    position = FilePosition(job.read_bytes, job.next_line)
    lines = files.read(job, layout, position)
    while not job.is_read:
        good: list[tuple[int, PreparedLine]] = []
        start, is_read = position, True
        for count, line in enumerate(lines, start=1):
            position = line.end
            if line.value is not None:
                prepared = manage.prepare(target, line)
                if isinstance(prepared, str):
                    _report(job, line.number, prepared, line.value)
                else:
                    good.append((line.number, prepared))
            if count == staging.BATCH_LINES or position.byte - start.byte > staging.BATCH_BYTES:
                is_read = False
                break
        with _batch(job):
            staging.add(job, good)
            (job.read_bytes, job.next_line), job.is_read = position, is_read
        # A workbook cannot be entered midway, so it is read in one slice, which its own limit bounds.
        if time.monotonic() > deadline and layout.format != "xlsx":
            return


def _store(job: Import, target: Importer, units: Sequence[LineGroup]) -> None:
    """Halve a batch that is refused, until the lines to blame stand alone."""
    if not units:
        return
    try:
        if not all(unit.parts for unit in units):
            raise OverLimit("The session that starts here is too long.", limit="MAX_SESSION_MESSAGES")
        with transaction.atomic():
            counts = target.store(units)
    except (ValidationError, OverLimit) as error:
        if len(units) == 1:
            _report(job, units[0].number, describe(error))
        else:
            _store(job, target, units[: len(units) // 2])
            _store(job, target, units[len(units) // 2 :])
    else:
        for name, count in counts.items():
            setattr(job, name, getattr(job, name) + count)


def _report(job: Import, number: int, problem: str, value: object = None) -> None:
    job.error_count += 1
    if len(job.errors) < MAX_LISTED_ERRORS:
        job.errors.append({"line": number, "message": problem[:1000]} | manage.marks_of(job, value))
