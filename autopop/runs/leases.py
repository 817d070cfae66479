"""A worker's hold on a job, and the commits that it makes under it."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from django.db import transaction
from django.db.models import F, Q, QuerySet

from autopop import bulk, clock, queue
from autopop.bulk import Record
from autopop.models import EvaluationConfig, EvaluationResult, EvaluationRun, RunJob, RunStatus, RunType
from autopop.runs import counting, latest, lifecycle

LEASE = timedelta(seconds=20)
MAX_ATTEMPTS = 6


def claim(job_id: int) -> RunJob | None:
    """Take the job, unless another worker has it. Either way, wake it again when the lease runs out."""
    now, lease = clock.now(), uuid.uuid4()
    jobs = RunJob.objects.filter(pk=job_id)
    is_free = Q(busy_until__isnull=True) | Q(busy_until__lte=now)
    jobs.filter(is_free).update(lease=lease, busy_until=now + LEASE, attempts=F("attempts") + 1)
    job = jobs.select_related("run").first()
    if job is None:
        return None
    queue.wake(queue.RUN_JOB, job_id, at=job.busy_until)
    if job.lease != lease:
        return None
    if job.attempts > MAX_ATTEMPTS:
        give_up(job, f"Workers stopped {MAX_ATTEMPTS} times in a row while scoring the same rows.")
        return None
    if job.run.status == RunStatus.QUEUED:
        queued = EvaluationRun.objects.filter(pk=job.run_id, status=RunStatus.QUEUED)
        queued.update(status=RunStatus.RUNNING, started_at=now)
    return job


@transaction.atomic
def commit(job: RunJob, results: Sequence[Record], *, is_last: bool) -> bool:
    """Store the results and the job's cursor, and renew the lease. False if it is no longer ours."""
    run = _lock_run(job)
    if run is None or not _held(job).update(cursor=job.cursor, attempts=1, busy_until=clock.now() + LEASE):
        return False
    if run.type != RunType.PREVIEW:
        latest.promote(config_id=run.config_id, results=results)
    bulk.insert(EvaluationResult, results)

    by_evaluator = defaultdict(list)
    for result in results:
        by_evaluator[result["evaluator_id"]].append(result)
    for frozen in job.evaluators.annotate(evaluator_id=F("version__evaluator")):
        counting.add_to(frozen, counting.count(by_evaluator[frozen.evaluator_id]))
    counting.add_to(run, counting.count(results))
    if is_last:
        _held(job).delete()
        if not run.jobs.exists():
            lifecycle.finish(run)
    return True


def release(job: RunJob) -> None:
    """Let go of an unfinished job, and put it behind the other work that waits."""
    _held(job).update(lease=None, busy_until=None, attempts=0)
    queue.wake(queue.RUN_JOB, job.pk)


@transaction.atomic
def give_up(job: RunJob, reason: str) -> None:
    run = _lock_run(job)
    if run and _held(job).exists():
        lifecycle.finish(run, status=RunStatus.FAILED, error=reason)


def _lock_run(job: RunJob) -> EvaluationRun | None:
    list(EvaluationConfig.with_deleted.locked().filter(pk=job.run.config_id).values("pk"))
    return EvaluationRun.objects.locked().filter(pk=job.run_id).first()


def _held(job: RunJob) -> QuerySet[RunJob]:
    return RunJob.objects.filter(pk=job.pk, lease=job.lease)
