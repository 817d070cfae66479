"""Works through a run's rows for a bounded slice of time, committing in batches."""

import time
from itertools import accumulate
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import OuterRef, Subquery

from autopop import queue
from autopop.bulk import Record
from autopop.evaluators import Check
from autopop.models import RowVersion, RunJob, ScopedRow, Trigger
from autopop.runs import leases, scoring
from autopop.runs.evaluators import check_of
from autopop.teams import flags

SLICE_SECONDS = 0.5
BATCH_ROWS = 1000
BATCH_BYTES = 16 * 1024 * 1024


class Scorer(NamedTuple):
    check: Check
    column_mapping: dict[str, str]


class Work(NamedTuple):
    version_id: int
    row_id: int
    evaluator_ids: list[int]
    cells: dict[str, Any]


def sweep() -> None:
    queue.wake_all(queue.RUN_JOB, RunJob.objects.values_list("pk", flat=True))


def work(*, job_id: int) -> None:
    if not _is_allowed(job_id) or (job := leases.claim(job_id)) is None:
        return
    try:
        scorers = {
            frozen.version.evaluator_id: Scorer(check_of(frozen.version), frozen.column_mapping)
            for frozen in job.evaluators.select_related("version")
        }
    except ValidationError as error:
        leases.give_up(job, f"An evaluator's settings are not valid: {' '.join(error.messages)}")
        return

    deadline = time.monotonic() + SLICE_SECONDS
    while True:
        batch, has_more = _next_batch(job)
        results = _score(job, batch, scorers)
        is_last = not has_more and (not batch or job.cursor == batch[-1].version_id)
        if not leases.commit(job, results, is_last=is_last) or is_last:
            return
        if time.monotonic() > deadline:
            leases.release(job)
            return


def _is_allowed(job_id: int) -> bool:
    run = RunJob.objects.filter(pk=job_id).values_list("run__team", "run__trigger").first()
    if run is None:
        return False
    team_id, trigger = run
    return flags.is_on(flags.AUTO_POPULATE if trigger == Trigger.AUTO else flags.EVALUATIONS, team_id)


def _next_batch(job: RunJob) -> tuple[list[Work], bool]:
    size = Subquery(RowVersion.objects.filter(pk=OuterRef("row_version")).values("size"))
    ahead = ScopedRow.objects.filter(run=job.run_id, row_version__gt=job.cursor).order_by("row_version")
    found = list(ahead.values_list("row_version", "evaluator_ids", size)[: BATCH_ROWS + 1])
    fitting = sum(total <= BATCH_BYTES for total in accumulate(size or 0 for *_, size in found))
    wanted = {pk: evaluator_ids for pk, evaluator_ids, _ in found[: min(max(fitting, 1), BATCH_ROWS)]}
    versions = RowVersion.objects.filter(pk__among=wanted).order_by("pk").values_list("pk", "row", "cells")
    return [Work(pk, row_id, wanted[pk], cells) for pk, row_id, cells in versions], len(wanted) < len(found)


def _score(job: RunJob, batch: list[Work], scorers: dict[int, Scorer]) -> list[Record]:
    """Score the batch, or as much of it as one slice allows, and move the job's cursor past that."""
    deadline = time.monotonic() + SLICE_SECONDS
    run_id, config_id = job.run_id, job.run.config_id
    results = []
    for version_id, row_id, evaluator_ids, cells in batch:
        for evaluator_id in evaluator_ids:
            if scorer := scorers.get(evaluator_id):
                result = scoring.score(*scorer, cells)
                result.update(
                    run_id=run_id,
                    config_id=config_id,
                    row_id=row_id,
                    row_version_id=version_id,
                    evaluator_id=evaluator_id,
                    is_latest=False,
                )
                results.append(result)
        job.cursor = version_id
        if time.monotonic() > deadline:
            break
    return results
