"""The states of a run's jobs: woken, claimed, released or paused, and ended. A run ends with its last job."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F

from autopop.alerts import incidents
from autopop.db import clock, counters, leases, queue
from autopop.evaluators.base import Lane
from autopop.models import (
    AlertKind,
    EvaluationConfig,
    EvaluationRun,
    Metric,
    ResultStatus,
    RunJob,
    RunStatus,
    WaitCause,
)
from autopop.teams import flags

FAILURES_TO_ALERT = 3
LONGEST_PAUSE = timedelta(minutes=10)
FLAG = "flag"
_TASKS: dict[str, queue.Task] = {
    Lane.QUICK: queue.RUN_JOB,
    Lane.HEAVY: queue.RUN_HEAVY_JOB,
    Lane.REMOTE: queue.RUN_CALLS,
}


def wake(jobs: Iterable[RunJob], *, at: datetime | None = None) -> None:
    jobs = list(jobs)
    for lane, task in _TASKS.items():
        queue.wake_all(task, [job.pk for job in jobs if job.lane == lane], at=at)


def sweep() -> None:
    wake(RunJob.objects.exclude(waits_until__gt=clock.now()).only("lane"))


def is_allowed(run: EvaluationRun) -> bool:
    """Whether the feature flags that the run needs are on."""
    return flags.is_on(flags.of_run(run.trigger), run.team_id)


def claim(job_id: int) -> RunJob | None:
    """Lease the job. Returns None if it has ended, is switched off, or is held by another worker."""
    found = RunJob.objects.filter(pk=job_id).select_related("run")
    if (before := found.first()) is None or not is_allowed(before.run):
        return None
    if (job := leases.claim(found, task=_TASKS[before.lane])) is None:
        return None
    counters.add(job.run.team_id, {Metric.LOST_LEASES: int(job.crashes > before.crashes)})
    if job.keeps_crashing:
        give_up(job, job.crash_message("scoring the same rows"))
        return None
    if job.run.status == RunStatus.QUEUED:
        queued = EvaluationRun.objects.filter(pk=job.run_id, status=RunStatus.QUEUED)
        queued.update(status=RunStatus.RUNNING, started_at=clock.now())
    return job


def lock_run(job: RunJob) -> EvaluationRun | None:
    """Lock the job's config and then its run. Returns None if the run has been deleted."""
    EvaluationConfig.with_deleted.filter(pk=job.run.config_id).lock_all()
    return EvaluationRun.objects.locked().filter(pk=job.run_id).first()


def release(job: RunJob) -> None:
    """Release an unfinished job, and queue it behind the other work that is waiting."""
    leases.release(job)
    wake([job])


def pause(job: RunJob, cause: WaitCause | None, reason: str, *, until: datetime | None) -> None:
    """Release a blocked job, and record why. Without `until`, it is woken when its lease was to end."""
    # A job that kills its workers may be waiting for its own dead worker's reservation, so waiting does not
    # reset the crash count. Waiting for a provider does, because an outage can outlast many restarts.
    crashes = 0 if cause == WaitCause.PROVIDER else F("crashes")
    leases.release(job, crashes=crashes, waits_for=cause or "", wait_reason=reason, waits_until=until)
    if until:
        queue.postpone(queue.RUN_CALLS, job.pk, until=min(until, clock.now() + LONGEST_PAUSE))
        wake([job], at=until)


def wait_for_replay(job: RunJob, *, next_batch: Callable[[], tuple[Sequence[object], bool]]) -> None:
    """Release the job until the candidate has answered more rows."""

    def wake_if_answered() -> None:
        # If answers came while this worker still had the lease, their wake-up could not claim the job.
        rows, has_more = next_batch()
        if rows or not has_more:
            wake([job])

    pause(job, None, "", until=None)
    transaction.on_commit(wake_if_answered, robust=True)


def end_wait(job: RunJob) -> None:
    if job.waits_for:
        job.waits_for = ""
        leases.held(job).update(waits_for="", wait_reason="", waits_until=None)


@transaction.atomic
def give_up(job: RunJob, reason: str) -> None:
    """End the job with its other rows unscored. Its run fails once the other jobs have ended."""
    run = lock_run(job)
    if run and leases.held(job).exists():
        run.error = reason
        run.save(update_fields=["error"])
        end(run, job)


def end(run: EvaluationRun, job: RunJob) -> None:
    """Delete the job and, if it was the last, give the run its final status. Call `lock_run` first."""
    run.jobs.filter(pk=job.pk).delete()
    queue.wake(queue.START_DUE_RUNS, run.dataset_id)
    if run.jobs.exists():
        return
    if run.skipped and run.skipped == run.done and not run.error:
        reasons = run.results.filter(status=ResultStatus.SKIPPED).values_list("reason", flat=True)
        run.error = f"Every row was skipped. {reasons[0]}"
    has_failed = bool(run.error or (run.errors and not run.scored))
    run.status = RunStatus.FAILED if has_failed else RunStatus.PARTIAL if run.errors else RunStatus.COMPLETED
    run.finished_at = clock.now()
    run.save(update_fields=["status", "error", "finished_at"])
    if run.is_summarised and (has_failed or run.scored):
        _count_failures(run, has_failed=has_failed)


def _count_failures(run: EvaluationRun, *, has_failed: bool) -> None:
    config = run.config
    if not has_failed and not config.consecutive_failure_count:
        return
    config.consecutive_failure_count = config.consecutive_failure_count + 1 if has_failed else 0
    config.save(update_fields=["consecutive_failure_count"])
    if not has_failed:
        incidents.resolve(config.alerts.filter(kind=AlertKind.CONFIG_FAILING))
    elif config.consecutive_failure_count >= FAILURES_TO_ALERT:
        incidents.open_alert(
            team_id=run.team_id,
            kind=AlertKind.CONFIG_FAILING,
            subject=f"config/{config.pk}",
            message=f"{FAILURES_TO_ALERT} runs in a row of {run.dataset}/{config} failed.",
            row_search={"outcome": "error" if run.errors else "skipped"} if run.done else {},
            config=config,
        )


@dataclass(frozen=True)
class RunWait:
    """Why part of an unfinished run is not being worked on, for pages and the API."""

    cause: str  # A WaitCause, or FLAG.
    evaluator: str | None  # None when the whole run waits.
    reason: str
    until: datetime | None

    @property
    def title(self) -> str:
        return "Switched off" if self.cause == FLAG else str(WaitCause(self.cause).label)


def waits_of(runs: Sequence[EvaluationRun]) -> dict[int, list[RunWait]]:
    """What each run is waiting for, by the run's id. The runs must all belong to one team."""
    waits: dict[int, list[RunWait]] = {run.pk: [] for run in runs}
    active = [run for run in runs if run.is_active]
    if not active:
        return waits
    jobs = RunJob.objects.filter(run__in=active).exclude(waits_for="").order_by("pk")
    for run_id, cause, evaluator, reason, until in jobs.values_list(
        "run", "waits_for", "evaluators__version__evaluator__name", "wait_reason", "waits_until"
    ):
        waits[run_id].append(RunWait(cause, evaluator, reason, until))
    on = flags.active(active[0].team_id)
    for run in active:
        needed = flags.NEEDS[flags.of_run(run.trigger)]
        if off := [flag for flag in needed if flag not in on]:
            waits[run.pk] = [RunWait(FLAG, None, str(flags.FeatureOff(off[0])), None)]
    return waits
