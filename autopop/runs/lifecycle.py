"""Queueing a run, and ending it."""

from typing import Any

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import F, QuerySet

from autopop import clock, queue
from autopop.models import (
    EvaluationConfig,
    EvaluationRun,
    RowState,
    RowVersion,
    RunEvaluator,
    RunStatus,
    RunType,
    Trigger,
)
from autopop.runs import scope

PREVIEW_ROWS = 10


@transaction.atomic
def start_run(
    *, config: EvaluationConfig, type: str, trigger: Trigger, by: User | None = None
) -> EvaluationRun:
    """Queue a run of every row (full), the unscored rows (delta), or the newest few (preview)."""
    config = EvaluationConfig.with_deleted.locked().select_related("dataset").get(pk=config.pk)
    rows = config.dataset.current_rows().values_list("pk", "version")
    rows = rows.reverse()[:PREVIEW_ROWS] if type == RunType.PREVIEW else rows.order_by()
    return queue_run(config=config, type=type, trigger=trigger, rows=rows, by=by)


def queue_run(
    *, config: EvaluationConfig, type: str, trigger: Trigger, rows: QuerySet[Any], by: User | None = None
) -> EvaluationRun:
    """The caller locks the config."""
    uses = list(config.evaluators.select_related("evaluator__current"))
    if not uses:
        raise ValidationError({"evaluators": "This config has no evaluators. Add one first."})
    run = EvaluationRun.objects.create(
        team_id=config.dataset.team_id,
        dataset=config.dataset,
        config=config,
        type=type,
        trigger=trigger,
        started_by=by,
        covers_from=config.cursor if config.auto_run_on_append and trigger != Trigger.AUTO else None,
        created_at=clock.now(),
    )
    scope.freeze(run, rows=rows, evaluator_ids=[use.evaluator_id for use in uses])
    job = run.jobs.create(lane="quick") if run.row_count else None
    RunEvaluator.objects.bulk_create(
        RunEvaluator(run=run, job=job, version=use.evaluator.version, column_mapping=use.column_mapping)
        for use in uses
    )
    if job:
        queue.wake(queue.RUN_JOB, job.pk)
    else:
        run.status, run.finished_at = RunStatus.COMPLETED, run.created_at
    run.save()
    return run


@transaction.atomic
def cancel(run: EvaluationRun) -> EvaluationRun:
    """Stop it. What it has scored stays, and the rest of its rows count as unscored."""
    config = EvaluationConfig.with_deleted.locked().get(pk=run.config_id)
    run = EvaluationRun.objects.locked().get(pk=run.pk)
    if run.is_active:
        finish(run, status=RunStatus.CANCELLED)
        if run.covers_from is not None and config.auto_run_on_append and config.evaluators.exists():
            # Automatic runs left these rows out only because this run had them.
            owed = run.scoped_rows.filter(number__gt=run.covers_from, number__lte=config.cursor)
            queue_automatic(config, versions=owed)
    return run


@transaction.atomic
def queue_automatic(config: EvaluationConfig, *, versions: QuerySet[RowVersion]) -> bool:
    """Queue a delta run of those versions that still stand, unless none of them needs scoring."""
    rows = versions.filter(row__version=F("pk"), row__state=RowState.CURRENT).values_list("row", "pk")
    run = queue_run(config=config, type=RunType.DELTA, trigger=Trigger.AUTO, rows=rows)
    transaction.set_rollback(not run.row_count)
    return bool(run.row_count)


def finish(run: EvaluationRun, *, status: RunStatus | None = None, error: str = "") -> None:
    """End the run, which the caller has locked. Without a status, its results decide."""
    if status is None and run.errors:
        status = RunStatus.PARTIAL if run.scored else RunStatus.FAILED
    run.status, run.error, run.finished_at = status or RunStatus.COMPLETED, error, clock.now()
    run.save(update_fields=["status", "error", "finished_at"])
    # A worker that still holds one finds its lease gone.
    run.jobs.all().delete()
    queue.wake(queue.START_DUE_RUNS, run.dataset_id)
