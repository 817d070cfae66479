"""Freezes which row versions a run scores, and with which evaluators."""

from typing import Any

from django.db import connection
from django.db.models import QuerySet

from autopop.models import ACTIVE_STATUSES, EvaluationRun, RunType, Trigger

_EVERY_EVALUATOR = "SELECT %(evaluators)s::bigint[]"
# OFFSET 0 makes Postgres work out the array once for each row.
_THOSE_YET_TO_SCORE = """
SELECT ARRAY(
    SELECT evaluator FROM unnest(%(evaluators)s::bigint[]) AS evaluator
    WHERE evaluator <> ALL(scored) AND evaluator <> ALL(queued)
) FROM (
    SELECT ARRAY(
        SELECT evaluator_id FROM autopop_evaluationresult
        WHERE row_id = wanted.row_id AND config_id = %(config)s AND is_latest
    ) AS scored, ARRAY(
        SELECT unnest(evaluator_ids) FROM autopop_scopedrow
        WHERE run_id = ANY(%(active_runs)s::bigint[]) AND row_version_id = wanted.version_id
    ) AS queued OFFSET 0
) AS so_far OFFSET 0
"""
_THOSE_THAT_FAILED = """
SELECT ARRAY(
    SELECT evaluator_id FROM autopop_evaluationresult
    WHERE run_id = %(repeats)s AND row_version_id = wanted.version_id AND status = 'error'
        AND is_latest <> %(is_preview)s AND evaluator_id = ANY(%(evaluators)s::bigint[])
    EXCEPT SELECT unnest(evaluator_ids) FROM autopop_scopedrow
    WHERE run_id = ANY(%(active_runs)s::bigint[]) AND row_version_id = wanted.version_id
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


def freeze(run: EvaluationRun, *, rows: QuerySet[Any], evaluator_ids: list[int]) -> None:
    """`rows` gives pairs of a row's id and its version's. The caller locks the config and saves the run.

    A delta run leaves out what the config has scored, or has queued in another run. A retry
    takes only errors that nothing has replaced.
    """
    others = (
        run.config.runs.filter(status__in=ACTIVE_STATUSES).exclude(type=RunType.PREVIEW).exclude(pk=run.pk)
    )
    if run.trigger == Trigger.AUTO:
        # They cannot have its rows, and a provider that is down can leave thousands of them waiting.
        others = others.exclude(trigger=Trigger.AUTO)
    params: dict[str, Any] = {
        "run": run.pk,
        "config": run.config_id,
        "evaluators": evaluator_ids,
        "repeats": run.repeats_id,
        "is_preview": run.type == RunType.PREVIEW,
        "active_runs": list(others.values_list("pk", flat=True)),
    }
    evaluators = _THOSE_YET_TO_SCORE if run.type == RunType.DELTA else _EVERY_EVALUATOR
    if run.trigger == Trigger.RETRY:
        evaluators = _THOSE_THAT_FAILED
    with connection.cursor() as cursor:
        rows_sql = cursor.mogrify(*rows.query.sql_with_params()).replace("%", "%%")
        cursor.execute(_FREEZE.format(rows=rows_sql, evaluators=evaluators), params)
        run.row_count, run.total = cursor.fetchone()
