"""Queues runs, and cancels them.

Queueing freezes a run's scope (which row versions it scores, and with which evaluators) and makes its jobs.
"""

from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce

from autopop import limits
from autopop.datasets import snapshots
from autopop.db import clock, counters, queue
from autopop.evaluators import KINDS
from autopop.evaluators.base import Lane
from autopop.models import (
    ACTIVE_STATUSES,
    AWAITING_CLIENT,
    SUMMARISED,
    ConfigEvaluator,
    EvaluationConfig,
    EvaluationRun,
    Metric,
    ResultStatus,
    RowState,
    RowVersion,
    RunEvaluator,
    RunJob,
    RunStatus,
    RunType,
    Snapshot,
    Trigger,
    WaitCause,
)
from autopop.runs import jobs
from autopop.runs.experiments import answers, mappings
from autopop.runs.inputs import reads_answer
from autopop.runs.remote import outages

PREVIEW_ROWS = 10
TAKEN_OVER = "It was waiting for a provider with settings that have since changed. A later run took over."


@transaction.atomic
def start_run(
    *,
    config: EvaluationConfig,
    type: str,
    trigger: Trigger,
    fresh: bool = False,
    snapshot: Snapshot | None = None,
    by: User | None = None,
    name: str = "",
    metadata: dict[str, Any] | None = None,
    is_experiment: bool = False,
    trials: int = 1,
) -> EvaluationRun:
    """Queue a run of every row (full), the unscored rows (delta), or the newest few (preview).

    A full or delta run of the current rows cancels the config's `outdated_runs`, and takes over their rows.
    """
    if snapshot and type == RunType.DELTA:
        raise ValidationError({"type": "A snapshot keeps no scores to add to. Use full or preview."})
    if is_experiment and type == RunType.DELTA:
        raise ValidationError({"type": "An experiment keeps no scores to add to. Use full or preview."})
    if trials > 1 and not is_experiment:
        raise ValidationError({"trials": 'Only an experiment has trials. Add "answers": "client".'})
    config = _locked_config(config.pk)
    if type != RunType.PREVIEW and not snapshot and not is_experiment:
        _cancel_runs(sorted(outdated_runs(config)), team_id=config.dataset.team_id, error=TAKEN_OVER)
    rows = snapshots.rows_of(config.dataset, snapshot).values_list("pk", snapshots.of_version(snapshot))
    rows = rows.reverse()[:PREVIEW_ROWS] if type == RunType.PREVIEW else rows.order_by()
    return queue_run(
        config=config,
        rows=rows,
        type=type,
        trigger=trigger,
        snapshot=snapshot,
        is_fresh=fresh,
        started_by=by,
        name=name,
        metadata=metadata or {},
        is_experiment=is_experiment,
        trials=trials,
    )


def outdated_runs(*configs: EvaluationConfig) -> dict[int, int]:
    """The runs that wait for a provider with an evaluator version or candidate that is no longer in use.

    Returns each run's config id by the run's id.
    """
    # No run of the current rows can take over from one of a snapshot, or from an experiment.
    runs = EvaluationRun.objects.filter(
        config__in=configs, status__in=ACTIVE_STATUSES, snapshot=None, is_experiment=False
    )
    if not runs.exists():
        return {}
    in_use = ConfigEvaluator.objects.with_versions().filter(
        Q(used_version=OuterRef("version")), config=OuterRef("run__config")
    )
    judging = RunEvaluator.objects.filter(job__run__in=runs, version__outage__isnull=False)
    outdated = dict(judging.filter(~Exists(in_use)).values_list("run", "run__config"))
    candidates = {config.pk: config.candidate for config in configs}
    waiting = RunJob.objects.filter(run__in=runs, waits_for=WaitCause.PROVIDER)
    for run_id, config_id, candidate in waiting.values_list("run", "run__config", "run__candidate"):
        if candidate != candidates[config_id]:
            outdated[run_id] = config_id
    return outdated


@transaction.atomic
def retry(run: EvaluationRun, *, by: User | None = None) -> EvaluationRun:
    """Queue a run of this one's errors and skips, with the rows and evaluators as they now are."""
    if run.is_experiment:
        return _repeat_experiment(run, trigger=Trigger.RETRY, fresh=run.is_fresh, by=by)
    is_preview = run.type == RunType.PREVIEW
    unscored = run.results.filter(status__in=[ResultStatus.ERROR, ResultStatus.SKIPPED])
    again = queue_run(
        config=_locked_config(run.config_id),
        rows=_rows_again(run, unscored, version="row_version").distinct(),
        type=RunType.PREVIEW if is_preview else RunType.DELTA,
        trigger=Trigger.RETRY,
        snapshot=run.snapshot,
        repeats=run,
        is_fresh=run.is_fresh,
        started_by=by,
    )
    if not again.row_count:
        raise ValidationError(
            "There is nothing to retry. Its errors and skips have been run again or deleted since."
        )
    return again


@transaction.atomic
def rescore(run: EvaluationRun, *, fresh: bool = False, by: User | None = None) -> EvaluationRun:
    """Queue a run of the same rows and evaluators, both as they now are."""
    if run.is_experiment:
        return _repeat_experiment(run, trigger=Trigger.RESCORE, fresh=fresh, by=by)
    return queue_run(
        config=_locked_config(run.config_id),
        rows=_rows_again(run, run.scoped_rows.all(), version="pk"),
        type=RunType.PREVIEW if run.type == RunType.PREVIEW else RunType.FULL,
        trigger=Trigger.RESCORE,
        snapshot=run.snapshot,
        repeats=run,
        is_fresh=fresh,
        started_by=by,
    )


def _repeat_experiment(
    run: EvaluationRun, *, trigger: Trigger, fresh: bool, by: User | None
) -> EvaluationRun:
    """Queue a whole experiment, so that it can be gated, with this one's row versions and answers.

    A retry asks the client again for the answers that failed or never came.
    """
    config = _locked_config(run.config_id)
    run = EvaluationRun.objects.get(pk=run.pk)
    if run.is_active:
        raise ValidationError(f"{run} has not ended. Wait for its end, or cancel it.")
    if trigger == Trigger.RETRY and run.scored == run.total:
        raise ValidationError("There is nothing to retry. Every answer has been scored.")
    again = queue_run(
        config=config,
        rows=run.scoped_rows.values_list("row", "pk"),
        trigger=trigger,
        repeats=run,
        is_fresh=fresh,
        started_by=by,
        **{name: getattr(run, name) for name in ("type", "snapshot", "is_experiment", "trials")},
    )
    answers.copy(run, again, asks_again=trigger == Trigger.RETRY)
    jobs.wake(again.jobs.all())
    return again


def _rows_again(run: EvaluationRun, records: QuerySet[Any], *, version: str) -> QuerySet[Any]:
    """The records' rows as they now are or, in a run of a snapshot, at the `version` that it scored."""
    if run.snapshot_id:
        return records.filter(row__is_erased=False).values_list("row", version)
    return records.filter(row__state=RowState.CURRENT).values_list("row", "row__version")


@transaction.atomic
def queue_automatic(config: EvaluationConfig, *, versions: QuerySet[RowVersion]) -> bool:
    """Queue a delta run of those versions that are still current. Returns False if none needs scoring."""
    rows = versions.filter(row__version=F("pk"), row__state=RowState.CURRENT).values_list("row", "pk")
    run = queue_run(config=config, rows=rows, type=RunType.DELTA, trigger=Trigger.AUTO)
    counters.add(run.team_id, {Metric.TRIGGERS: int(run.row_count > 0)})
    transaction.set_rollback(not run.row_count)
    return bool(run.row_count)


def queue_run(*, config: EvaluationConfig, rows: QuerySet[Any], **details: Any) -> EvaluationRun:
    """`rows` has (row id, version id) pairs, and `details` the run's fields. The caller locks the config."""
    uses = list(config.evaluators.with_versions())
    if not uses:
        raise ValidationError({"evaluators": "This config has no evaluators, or has been deleted."})
    run = EvaluationRun(team_id=config.dataset.team_id, dataset=config.dataset, config=config, **details)
    run.created_at, run.candidate = clock.now(), config.candidate
    if run.repeats:
        run.name, run.metadata = run.repeats.name, run.repeats.metadata
    if run.is_experiment:
        _make_experiment(run, uses)
    if config.auto_run_on_append and run.trigger != Trigger.AUTO and run.is_summarised:
        run.covers_from = config.cursor
    run.save()
    _freeze_scope(run, rows=rows, uses=uses)

    # Quick checks share a job. Each slow evaluator has its own, so that it does not delay the others.
    new_jobs: dict[int | None, RunJob] = {}
    frozen = []
    for use in uses:
        lane = KINDS[use.version.kind].lane
        key = None if lane == Lane.QUICK else use.pk
        if run.row_count and key not in new_jobs:
            new_jobs[key] = run.jobs.create(lane=lane)
        settings = {"column_mapping": use.column_mapping, "tag_rules": use.tag_rules}
        frozen.append(RunEvaluator(run=run, job=new_jobs.get(key), version=use.version, **settings))
    RunEvaluator.objects.bulk_create(frozen)
    if new_jobs and run.is_experiment:
        # The client's answers wake the jobs.
        run.status, run.started_at = RunStatus.RUNNING, run.created_at
    elif new_jobs and run.is_replay:
        # Only the job that asks the candidate starts now. Its commits wake the evaluators' jobs.
        jobs.wake([run.jobs.create(lane=Lane.REMOTE, is_replay=True)])
    elif new_jobs:
        jobs.wake(new_jobs.values())
    else:
        run.status, run.finished_at = RunStatus.COMPLETED, run.created_at
    run.save()
    return run


def _make_experiment(run: EvaluationRun, uses: list[ConfigEvaluator]) -> None:
    """Point the uses, which are not saved, at the fresh answer. Its scores say nothing of sessions to tag."""
    columns = (run.repeats or run).columns
    paths, candidate = mappings.plan(
        [use.column_mapping for use in uses], columns, has_candidate=run.candidate is not None
    )
    if not any(reads_answer(path) for each in paths for path in each.values()):
        problem = "No evaluator of this config would read the fresh answer. Name one's input “output”."
        raise ValidationError({"answers": problem})
    run.candidate = dict(candidate)
    for use, fresh in zip(uses, paths, strict=True):
        use.column_mapping, use.tag_rules = fresh, []


def cancel_abandoned() -> None:
    """Cancel the experiments whose clients have gone away."""
    wait = timedelta(seconds=limits.ANSWER_WAIT_SECONDS)
    now = clock.now()
    waiting = EvaluationRun.objects.filter(AWAITING_CLIENT).alias(
        heard_at=Coalesce("answered_at", "created_at")
    )
    abandoned = waiting.filter(heard_at__lt=now - wait)
    reason = f"The client sent no answer for {answers.longest_wait()}."
    for run in abandoned:
        with transaction.atomic():
            _locked_config(run.config_id)
            if abandoned.filter(pk=run.pk).exists():
                _cancel_runs([run.pk], team_id=run.team_id, error=reason)


@transaction.atomic
def cancel(run: EvaluationRun, *, reason: str = "") -> EvaluationRun:
    """Stop the run. What it has scored stays, and the rest of its rows count as unscored."""
    config = _locked_config(run.config_id)
    if EvaluationRun.objects.locked().get(pk=run.pk).is_active:
        _cancel_runs([run.pk], team_id=run.team_id, **{"error": reason} if reason else {})
        queue.wake(queue.START_DUE_RUNS, run.dataset_id)
        if run.covers_from is not None and config.auto_run_on_append and config.evaluators.exists():
            # Automatic runs left these rows out only because this run had them.
            left_out = run.scoped_rows.filter(number__gt=run.covers_from, number__lte=config.cursor)
            queue_automatic(config, versions=left_out)
    return EvaluationRun.objects.get(pk=run.pk)


def _cancel_runs(run_ids: list[int], *, team_id: int, **changes: Any) -> None:
    """The caller locks their config. A worker that is still at one of their jobs can no longer commit."""
    if run_ids:
        runs = EvaluationRun.objects.filter(pk__among=run_ids)
        runs.update(status=RunStatus.CANCELLED, finished_at=clock.now(), **changes)
        RunJob.objects.filter(run_id__among=run_ids).delete()
        # This takes the team's lock, which must not be taken after a config's.
        transaction.on_commit(lambda: outages.close_unneeded(team_id), robust=True)


def _locked_config(config_id: int) -> EvaluationConfig:
    return EvaluationConfig.with_deleted.locked().select_related("dataset").get(pk=config_id)


# `_FREEZE` inserts a run's scope. One of these queries gives it the evaluators that each row needs.
_EVERY_EVALUATOR = "SELECT %(evaluators)s::bigint[]"
_QUEUED = """
SELECT evaluator FROM autopop_scopedrow, unnest(evaluator_ids) AS evaluator
WHERE run_id = ANY(%(queued_runs)s::bigint[]) AND row_version_id = wanted.version_id
    AND (run_id, evaluator) IN (
        SELECT * FROM unnest(%(queued_runs)s::bigint[], %(queued_evaluators)s::bigint[])
    )
"""
# OFFSET 0 makes Postgres work out the array once for each row.
_EVALUATORS_YET_TO_SCORE = f"""
SELECT ARRAY(
    SELECT evaluator FROM unnest(%(evaluators)s::bigint[]) AS evaluator
    WHERE evaluator <> ALL(scored) AND evaluator <> ALL(queued)
) FROM (
    SELECT ARRAY(
        SELECT evaluator_id FROM autopop_evaluationresult
        WHERE row_id = wanted.row_id AND config_id = %(config)s AND is_latest
    ) AS scored, ARRAY({_QUEUED}) AS queued OFFSET 0
) AS so_far OFFSET 0
"""
# A retry leaves out skips that would only be repeated and, if it is summarised, what another run has
# scored since. `run_id + 0` keeps Postgres on the index of rows.
_EVALUATORS_TO_RETRY = f"""
SELECT ARRAY(
    SELECT evaluator_id FROM autopop_evaluationresult
    WHERE row_id = wanted.row_id AND run_id + 0 = %(repeats)s AND evaluator_id = ANY(%(evaluators)s::bigint[])
        AND (status = 'error' OR status = 'skipped' AND NOT (
            row_version_id = wanted.version_id AND evaluator_id = ANY(%(would_skip_again)s::bigint[])
        ))
    EXCEPT SELECT evaluator_id FROM autopop_evaluationresult
    WHERE %(is_summarised)s AND row_id = wanted.row_id AND config_id = %(config)s AND is_latest
        AND run_id <> %(repeats)s
    EXCEPT {_QUEUED}
) OFFSET 0
"""
_FREEZE = """
WITH frozen AS (
    INSERT INTO autopop_scopedrow (run_id, row_version_id, evaluator_ids)
    SELECT %(run)s, wanted.version_id, needed.ids
    FROM ({rows}) AS wanted (row_id, version_id), LATERAL ({evaluators}) AS needed (ids)
    WHERE cardinality(needed.ids) > 0 ORDER BY wanted.version_id
    RETURNING cardinality(evaluator_ids) AS results
)
SELECT count(*), coalesce(sum(results), 0) FROM frozen
"""


def _freeze_scope(run: EvaluationRun, *, rows: QuerySet[Any], uses: list[ConfigEvaluator]) -> None:
    """Store the run's `ScopedRow`s and set its counts, which the caller saves.

    A delta run leaves out what the config has scored, or has queued in another run with its present
    settings. A retry takes only the errors and skips that nothing has replaced.
    """
    others = run.config.runs.filter(SUMMARISED, status__in=ACTIVE_STATUSES)
    unfinished = RunEvaluator.objects.filter(job__run__in=others if run.is_summarised else [])
    if run.trigger == Trigger.AUTO:
        # Earlier automatic runs cannot have these rows, and an outage can leave thousands of them waiting.
        unfinished = unfinished.exclude(run__trigger=Trigger.AUTO)
    queued = _with_present_settings(unfinished, uses=uses, candidate=run.candidate)
    params: dict[str, Any] = {
        "run": run.pk,
        "config": run.config_id,
        "evaluators": [use.evaluator_id for use in uses],
        "queued_runs": [run_id for run_id, _ in queued],
        "queued_evaluators": [evaluator_id for _, evaluator_id in queued],
    }
    evaluators = _EVALUATORS_YET_TO_SCORE if run.type == RunType.DELTA else _EVERY_EVALUATOR
    if run.trigger == Trigger.RETRY and run.repeats and not run.is_experiment:
        evaluators = _EVALUATORS_TO_RETRY
        unchanged = _with_present_settings(run.repeats.evaluators.all(), uses=uses, candidate=run.candidate)
        params |= {
            "repeats": run.repeats_id,
            "is_summarised": run.is_summarised,
            # With no errors to retry, the skips are what was asked for.
            "would_skip_again": [evaluator_id for _, evaluator_id in unchanged if run.repeats.errors],
        }
    with connection.cursor() as cursor:
        rows_sql = cursor.mogrify(*rows.query.sql_with_params()).replace("%", "%%")
        cursor.execute(_FREEZE.format(rows=rows_sql, evaluators=evaluators), params)
        run.row_count, result_count = cursor.fetchone()
    run.total = result_count * run.trials


def _with_present_settings(
    frozen: QuerySet[RunEvaluator], *, uses: list[ConfigEvaluator], candidate: dict[str, Any] | None
) -> list[tuple[int, int]]:
    """The (run id, evaluator id) pairs of those whose version, mapping and candidate are still in use."""
    present = {use.settings_digest: use.evaluator_id for use in uses}
    return [
        (each.run_id, present[each.settings_digest])
        for each in frozen.annotate(candidate=F("run__candidate"))
        if each.settings_digest in present and each.candidate == candidate
    ]
