"""A worker's hold on a job: taking it, keeping it and letting go."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F, Q, QuerySet

from autopop.db import clock, counters, queue
from autopop.models import EvaluationConfig, EvaluationRun, Metric, RunJob, RunStatus, WaitCause
from autopop.runs import queueing
from autopop.teams import flags

LEASE = timedelta(seconds=20)
LONGEST_PAUSE = timedelta(minutes=10)
MAX_ATTEMPTS = 6


def sweep() -> None:
    queueing.wake(RunJob.objects.exclude(waits_until__gt=clock.now()).only("lane"))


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
    queueing.wake([job], at=job.busy_until)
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


def wait_for_replay(job: RunJob, *, next_batch: Callable[[], tuple[Sequence[object], bool]]) -> None:
    """Let go until the candidate has answered more rows."""

    def wake_if_answered() -> None:
        # A wake-up that came while the job was still held found it taken.
        rows, has_more = next_batch()
        if rows or not has_more:
            queueing.wake([job])

    pause(job, None, "", until=None)
    transaction.on_commit(wake_if_answered, robust=True)


def release(job: RunJob) -> None:
    """Let go of an unfinished job, and put it behind the other work that waits."""
    _held(job).update(lease=None, busy_until=None, attempts=0)
    queueing.wake([job])


def pause(job: RunJob, wait: WaitCause | None, reason: str, *, until: datetime | None) -> None:
    """Let go of a job that cannot go on, and say why. With no time, its lease's wake-up tries it again."""
    # Only this lease is taken off the count: a deadly job may be waiting on its own dead worker's hold.
    attempts = 0 if wait == WaitCause.PROVIDER else F("attempts") - 1
    waiting = {"waits_for": wait or "", "wait_reason": reason, "waits_until": until}
    _held(job).update(lease=None, busy_until=None, attempts=attempts, **waiting)
    if until:
        queue.postpone(queue.RUN_CALLS, job.pk, until=min(until, clock.now() + LONGEST_PAUSE))
        queueing.wake([job], at=until)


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
        queueing.end_job(run, job)


def renew(job: RunJob, *, has_progressed: bool) -> bool:
    progress = {"attempts": 1} if has_progressed else {}
    return bool(_held(job).update(cursor=job.cursor, busy_until=clock.now() + LEASE, **progress))


def lock_run(job: RunJob) -> EvaluationRun | None:
    list(EvaluationConfig.with_deleted.locked().filter(pk=job.run.config_id).values("pk"))
    return EvaluationRun.objects.locked().filter(pk=job.run_id).first()


def _held(job: RunJob) -> QuerySet[RunJob]:
    return RunJob.objects.filter(pk=job.pk, lease=job.lease)


FLAG = "flag"


@dataclass(frozen=True)
class Waiting:
    cause: str  # a Wait, or FLAG
    evaluator: str | None  # None when the whole run waits
    reason: str
    until: datetime | None

    @property
    def title(self) -> str:
        return "Switched off" if self.cause == FLAG else str(WaitCause(self.cause).label)


def waits_of(runs: Sequence[EvaluationRun]) -> dict[int, list[Waiting]]:
    """By the run's id. The runs are all one team's."""
    waits: dict[int, list[Waiting]] = {run.pk: [] for run in runs}
    active = [run for run in runs if run.is_active]
    if not active:
        return waits
    jobs = RunJob.objects.filter(run__in=active).exclude(waits_for="").order_by("pk")
    for run_id, cause, evaluator, reason, until in jobs.values_list(
        "run", "waits_for", "evaluators__version__evaluator__name", "wait_reason", "waits_until"
    ):
        waits[run_id].append(Waiting(cause, evaluator, reason, until))
    on = flags.active(active[0].team_id)
    for run in active:
        needed = flags.NEEDS[flags.of_run(run.trigger)]
        if off := [flag for flag in needed if flag not in on]:
            waits[run.pk] = [Waiting(FLAG, None, str(flags.FeatureOff(off[0])), None)]
    return waits
