"""A worker's hold on a job, and the commits that it makes under it."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F, Q, QuerySet

from autopop import bulk, clock, counters, queue
from autopop.bulk import Record
from autopop.models import (
    Call,
    EvaluationConfig,
    EvaluationResult,
    EvaluationRun,
    Metric,
    Replay,
    Row,
    RunJob,
    RunStatus,
    RunType,
    Wait,
)
from autopop.runs import counting, latest, lifecycle, scoring, tagging
from autopop.teams import flags

LEASE = timedelta(seconds=20)
LONGEST_PAUSE = timedelta(minutes=10)
MAX_ATTEMPTS = 6


def sweep() -> None:
    lifecycle.wake(RunJob.objects.exclude(waits_until__gt=clock.now()).only("lane"))


def claim(job_id: int) -> RunJob | None:
    """Take the job, unless another worker has it. Either way, wake it again when the lease runs out."""
    jobs = RunJob.objects.filter(pk=job_id).select_related("run")
    if (job := jobs.first()) is None or not is_allowed(job.run):
        return None
    now, lease, last_lease = clock.now(), uuid.uuid4(), job.lease
    is_free = Q(busy_until__isnull=True) | Q(busy_until__lte=now)
    jobs.filter(is_free, lease=last_lease).update(
        lease=lease, busy_until=now + LEASE, attempts=F("attempts") + 1
    )
    if (job := jobs.first()) is None:
        return None
    lifecycle.wake([job], at=job.busy_until)
    if job.lease != lease:
        return None
    counters.add(job.run.team_id, {Metric.LOST_LEASES: int(last_lease is not None)})
    if job.attempts > MAX_ATTEMPTS:
        give_up(job, f"Workers stopped {MAX_ATTEMPTS} times in a row while scoring the same rows.")
        return None
    if job.run.status == RunStatus.QUEUED:
        queued = EvaluationRun.objects.filter(pk=job.run_id, status=RunStatus.QUEUED)
        queued.update(status=RunStatus.RUNNING, started_at=now)
    return job


def is_allowed(run: EvaluationRun) -> bool:
    return flags.is_on(flags.of_run(run.trigger), run.team_id)


@transaction.atomic
def commit(job: RunJob, results: Sequence[Record], *, is_last: bool) -> bool:
    """Store the results and the job's cursor, and renew the lease. False if it is no longer ours."""
    by_evaluator = defaultdict(list)
    for result in results:
        by_evaluator[result["evaluator_id"]].append(result)
    frozen = list(job.evaluators.annotate(evaluator_id=F("version__evaluator"))) if results else []
    counts_for_rows = job.run.type != RunType.PREVIEW
    before_tags = transaction.savepoint()
    if counts_for_rows:
        # First, because a source's lock comes before a config's.
        tagging.tag_sessions([(each.tag_rules, by_evaluator[each.evaluator_id]) for each in frozen])
    run = lock_run(job)
    if run is None or not _renew(job, has_progressed=bool(results)):
        transaction.savepoint_rollback(before_tags)
        return False
    if results:
        _blank_erased(results)
        if counts_for_rows:
            latest.promote(config_id=run.config_id, results=results)
        bulk.insert(EvaluationResult, results)
        for each in frozen:
            counting.add_to(each, counting.count(by_evaluator[each.evaluator_id]))
        counting.add_to(run, counting.count(results))
    counted = {
        Metric.ROWS_EVALUATED: len(results),
        Metric.FAILED_RESULTS: sum(result["status"] == scoring.ERROR for result in results),
    }
    counters.add(run.team_id, counted)
    if is_last:
        lifecycle.end_job(run, job)
    return True


@transaction.atomic
def commit_replays(job: RunJob, replays: Sequence[Record], *, is_last: bool) -> bool:
    """As `commit`, for a candidate's answers. The run's other jobs may score up to this one's cursor."""
    run = lock_run(job)
    if run is None or not _renew(job, has_progressed=bool(replays)):
        return False
    if replays:
        erased = _erased_rows(replays)
        bulk.insert(Replay, [each | Replay.ERASED if each["row_id"] in erased else each for each in replays])
        run.replayed += len(replays)
        run.save(update_fields=["replayed"])
    if replays or is_last:
        lifecycle.wake(run.jobs.filter(is_replay=False, waits_for=""))
    if is_last:
        lifecycle.end_job(run, job)
    return True


def wait_for_replay(job: RunJob, *, next_batch: Callable[[], tuple[Sequence[object], bool]]) -> None:
    """Let go until the candidate has answered more rows."""

    def wake_if_answered() -> None:
        # A wake-up that came while the job was still held found it taken.
        rows, has_more = next_batch()
        if rows or not has_more:
            lifecycle.wake([job])

    pause(job, None, "", until=None)
    transaction.on_commit(wake_if_answered, robust=True)


@transaction.atomic
def add_calls(job: RunJob, calls: Sequence[Record]) -> None:
    """With the lease or without: they are paid for, so their verdicts serve whoever comes next."""
    if not calls or (run := lock_run(job)) is None:
        return
    erased = _erased_rows(calls)
    calls = [call for call in calls if call["row_id"] not in erased]
    bulk.insert(Call, calls)
    run.calls += len(calls)
    run.tokens += sum(call["input_tokens"] + call["output_tokens"] for call in calls)
    if costs := [call["cost"] for call in calls if call["cost"] is not None]:
        run.cost = (run.cost or 0) + sum(costs)
    run.save(update_fields=["calls", "tokens", "cost"])
    counters.add(run.team_id, {Metric.FAILED_CALLS: sum(call["attempts"] - 1 for call in calls)})


def release(job: RunJob) -> None:
    """Let go of an unfinished job, and put it behind the other work that waits."""
    _held(job).update(lease=None, busy_until=None, attempts=0)
    lifecycle.wake([job])


def pause(job: RunJob, wait: Wait | None, reason: str, *, until: datetime | None) -> None:
    """Let go of a job that cannot go on, and say why. With no time, its lease's wake-up tries it again."""
    # Only this lease is taken off the count: a deadly job may be waiting on its own dead worker's hold.
    attempts = 0 if wait == Wait.PROVIDER else F("attempts") - 1
    waiting = {"waits_for": wait or "", "wait_reason": reason, "waits_until": until, "awaited": job.awaited}
    _held(job).update(lease=None, busy_until=None, attempts=attempts, **waiting)
    if until:
        queue.postpone(queue.RUN_CALLS, job.pk, until=min(until, clock.now() + LONGEST_PAUSE))
        lifecycle.wake([job], at=until)


def end_wait(job: RunJob) -> None:
    if job.waits_for:
        job.waits_for = ""
        _held(job).update(waits_for="", wait_reason="", waits_until=None)


@transaction.atomic
def give_up(job: RunJob, reason: str) -> None:
    """The job's other rows stay unscored, and its run fails once the other jobs have ended."""
    run = lock_run(job)
    if run and _held(job).exists():
        run.error = reason
        run.save(update_fields=["error"])
        lifecycle.end_job(run, job)


def _renew(job: RunJob, *, has_progressed: bool) -> bool:
    progress = {"attempts": 1} if has_progressed else {}
    return bool(_held(job).update(cursor=job.cursor, busy_until=clock.now() + LEASE, **progress))


def _erased_rows(records: Sequence[Record]) -> set[int]:
    """Rows may have been erased while they were being scored. The caller locks the config."""
    row_ids = {each["row_id"] for each in records}
    return set(Row.objects.filter(pk__among=row_ids, is_erased=True).values_list("pk", flat=True))


def _blank_erased(results: Sequence[Record]) -> None:
    if erased := _erased_rows(results):
        blanked = [result for result in results if result["row_id"] in erased]
        Call.objects.filter(pk__in=[result["call_id"] for result in blanked]).delete()
        for result in blanked:
            result.update(reason="", label="", call_id=None)


def lock_run(job: RunJob) -> EvaluationRun | None:
    list(EvaluationConfig.with_deleted.locked().filter(pk=job.run.config_id).values("pk"))
    return EvaluationRun.objects.locked().filter(pk=job.run_id).first()


def _held(job: RunJob) -> QuerySet[RunJob]:
    return RunJob.objects.filter(pk=job.pk, lease=job.lease)
