"""Freezes which row versions a run scores, and with which evaluators."""

from typing import Any

from django.db import connection
from django.db.models import F, QuerySet

from autopop.models import ConfigEvaluator, EvaluationRun, RunEvaluator, RunType, Trigger

_EVERY_EVALUATOR = "SELECT %(evaluators)s::bigint[]"
_QUEUED = """
SELECT evaluator FROM autopop_scopedrow, unnest(evaluator_ids) AS evaluator
WHERE run_id = ANY(%(queued_runs)s::bigint[]) AND row_version_id = wanted.version_id
    AND (run_id, evaluator) IN (
        SELECT * FROM unnest(%(queued_runs)s::bigint[], %(queued_evaluators)s::bigint[])
    )
"""
# OFFSET 0 makes Postgres work out the array once for each row.
_THOSE_YET_TO_SCORE = f"""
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
# A skip that would only be repeated is left out. Another run's result replaces one that is not a preview's.
_THOSE_TO_RETRY = f"""
SELECT ARRAY(
    SELECT evaluator_id FROM autopop_evaluationresult
    WHERE row_id = wanted.row_id AND run_id + 0 = %(repeats)s AND evaluator_id = ANY(%(evaluators)s::bigint[])
        AND (status = 'error' OR status = 'skipped' AND NOT (
            row_version_id = wanted.version_id AND evaluator_id = ANY(%(would_skip_again)s::bigint[])
        ))
    EXCEPT SELECT evaluator_id FROM autopop_evaluationresult
    WHERE NOT %(is_preview)s AND row_id = wanted.row_id AND config_id = %(config)s AND is_latest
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


def freeze(run: EvaluationRun, *, rows: QuerySet[Any], uses: list[ConfigEvaluator]) -> None:
    """`rows` gives pairs of a row's id and its version's. The caller locks the config and saves the run.

    A delta run leaves out what the config has scored, or has queued in another run with its present
    settings. A retry takes only the errors and skips that nothing has replaced.
    """
    unfinished = RunEvaluator.objects.filter(job__run__config=run.config_id).exclude(
        run__type=RunType.PREVIEW
    )
    if run.trigger == Trigger.AUTO:
        # They cannot have its rows, and a provider that is down can leave thousands of them waiting.
        unfinished = unfinished.exclude(run__trigger=Trigger.AUTO)
    queued = with_present_settings(unfinished, uses=uses, candidate=run.candidate)
    params: dict[str, Any] = {
        "run": run.pk,
        "config": run.config_id,
        "evaluators": [use.evaluator_id for use in uses],
        "queued_runs": [run_id for run_id, _ in queued],
        "queued_evaluators": [evaluator_id for _, evaluator_id in queued],
    }
    evaluators = _THOSE_YET_TO_SCORE if run.type == RunType.DELTA else _EVERY_EVALUATOR
    if run.trigger == Trigger.RETRY and run.repeats:
        evaluators = _THOSE_TO_RETRY
        unchanged = with_present_settings(run.repeats.evaluators.all(), uses=uses, candidate=run.candidate)
        params |= {
            "repeats": run.repeats_id,
            "is_preview": run.type == RunType.PREVIEW,
            # With no errors to retry, the skips are what was asked for.
            "would_skip_again": [evaluator_id for _, evaluator_id in unchanged if run.repeats.errors],
        }
    with connection.cursor() as cursor:
        rows_sql = cursor.mogrify(*rows.query.sql_with_params()).replace("%", "%%")
        cursor.execute(_FREEZE.format(rows=rows_sql, evaluators=evaluators), params)
        run.row_count, run.total = cursor.fetchone()


def with_present_settings(
    frozen: QuerySet[RunEvaluator], *, uses: list[ConfigEvaluator], candidate: dict[str, Any] | None
) -> list[tuple[int, int]]:
    """The run and evaluator ids of those that have the version, mapping and candidate that are in use."""
    present = {use.settings_digest: use.evaluator_id for use in uses}
    return [
        (each.run_id, present[each.settings_digest])
        for each in frozen.annotate(candidate=F("run__candidate"))
        if each.settings_digest in present and each.candidate == candidate
    ]
