"""The rows that a job has yet to score, a batch at a time."""

from itertools import accumulate
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, Subquery

from autopop.bulk import Record
from autopop.models import EvaluationResult, RowVersion, RunJob, ScopedRow

BATCH_ROWS = 1000
BATCH_BYTES = 16 * 1024 * 1024


class Work(NamedTuple):
    version_id: int
    row_id: int
    evaluator_ids: list[int]
    cells: dict[str, Any]


def next_batch(
    job: RunJob, *, after: int, limit: int | None = None, lacking: int | None = None
) -> tuple[list[Work], bool]:
    """The rows past a version's id, and whether there are more.

    A job that ends its rows out of order names its evaluator as `lacking`, to leave out what is done.
    """
    limit = limit or BATCH_ROWS
    ahead = ScopedRow.objects.filter(run=job.run_id, row_version__gt=after).order_by("row_version")
    if lacking:
        done = EvaluationResult.objects.filter(run=job.run_id, row_version=OuterRef("row_version"))
        ahead = ahead.filter(~Exists(done.filter(evaluator=lacking)), evaluator_ids__contains=[lacking])
    size = Subquery(RowVersion.objects.filter(pk=OuterRef("row_version")).values("size"))
    found = list(ahead.values_list("row_version", "evaluator_ids", size)[: limit + 1])
    fitting = sum(total <= BATCH_BYTES for total in accumulate(size or 0 for *_, size in found))
    wanted = {pk: evaluator_ids for pk, evaluator_ids, _ in found[: min(max(fitting, 1), limit)]}
    versions = RowVersion.objects.filter(pk__among=wanted).order_by("pk").values_list("pk", "row", "cells")
    return [Work(pk, row_id, wanted[pk], cells) for pk, row_id, cells in versions], len(wanted) < len(found)


def result_of(
    job: RunJob, work: Work, evaluator_id: int, outcome: Record, call_id: int | None = None
) -> Record:
    return {
        "run_id": job.run_id,
        "config_id": job.run.config_id,
        "row_id": work.row_id,
        "row_version_id": work.version_id,
        "evaluator_id": evaluator_id,
        "call_id": call_id,
        "is_latest": False,
        **outcome,
    }
