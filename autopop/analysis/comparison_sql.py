"""The SQL that pairs two runs' rows by id. A count and the list behind it share one condition."""

from typing import Any

from django.db import connection

# `b` is the run before, and `a` the run after. An error or a skip has no verdict and no score.
OF_RESULTS = {
    "broken": "b.passed AND NOT a.passed",
    "fixed": "a.passed AND NOT b.passed",
    "lower": "a.score < b.score",
    "higher": "a.score > b.score",
    "relabelled": "a.label <> b.label",
}
OF_ROWS = {
    "only_before": "a.row_id IS NULL",
    "only_after": "b.row_id IS NULL",
    "edited": "a.digest <> b.digest",
}
UNCOMPARED = "uncompared"  # both runs have the row, but one has no score for it

_SCOPE = """(SELECT row_id, digest FROM autopop_scopedrow s
    JOIN autopop_rowversion v ON v.id = s.row_version_id WHERE run_id = %({})s)"""
_ROWS = f"{_SCOPE.format('before')} b FULL JOIN {_SCOPE.format('after')} a USING (row_id)"
_SCORED = """(SELECT row_id, evaluator_id, passed, score, label FROM autopop_evaluationresult
    WHERE run_id = %({})s AND evaluator_id = ANY(%(evaluators)s::bigint[]) AND status = 'scored')"""
# Postgres never runs a FULL JOIN as a nested loop. For an inner join it would choose one, and be very slow,
# when a run is newer than the table's statistics.
_RESULTS = f"{_SCORED.format('before')} b FULL JOIN {_SCORED.format('after')} a USING (row_id, evaluator_id)"
_IN_BOTH = "a.row_id = b.row_id"
_GRADED = "{0}.score IS DISTINCT FROM {0}.passed::int"


def count_rows(*, before: int, after: int) -> dict[str, Any]:
    return _select(f"SELECT {_counts({'shared': _IN_BOTH, **OF_ROWS})} FROM {_ROWS}", before, after, [])[0]


def count_results(*, before: int, after: int, evaluators: list[int]) -> dict[int, dict[str, Any]]:
    """The counts and means by evaluator id. An evaluator with no score in either run is left out."""
    counts = {
        "compared": _IN_BOTH,
        "judged": "a.passed IS NOT NULL AND b.passed IS NOT NULL",
        "kept": "a.passed AND b.passed",
        "measured": "a.score IS NOT NULL AND b.score IS NOT NULL",
        "graded": f"{_IN_BOTH} AND ({_GRADED.format('a')} OR {_GRADED.format('b')})",
        **OF_RESULTS,
    }
    query = f"""SELECT evaluator_id, {_counts(counts)},
        avg(b.score) FILTER (WHERE a.score IS NOT NULL) AS mean_before,
        avg(a.score) FILTER (WHERE b.score IS NOT NULL) AS mean_after,
        avg(a.score - b.score) AS mean_change, stddev_samp(a.score - b.score) AS deviation
        FROM {_RESULTS} GROUP BY evaluator_id"""
    return {found["evaluator_id"]: found for found in _select(query, before, after, evaluators)}


def row_ids(*, before: int, after: int, evaluator: int | None, change: str) -> list[int]:
    """The ids of the rows with this kind of change, in ascending order."""
    if change in OF_ROWS:
        found = _where(_ROWS, OF_ROWS[change])
    elif change == UNCOMPARED:
        found = f"{_where(_ROWS, _IN_BOTH)} EXCEPT {_where(_RESULTS, _IN_BOTH)}"
    else:
        found = _where(_RESULTS, f"{_IN_BOTH} AND {OF_RESULTS[change]}")
    (answer,) = _select(f"SELECT ARRAY({found} ORDER BY 1) AS ids", before, after, [evaluator])
    return list(answer["ids"])


def _where(pairs: str, condition: str) -> str:
    # OFFSET 0 stops Postgres from using the condition to turn the FULL JOIN into an inner join.
    return (
        f"SELECT row_id FROM (SELECT row_id, {condition} AS holds FROM {pairs} OFFSET 0) AS pair WHERE holds"
    )


def _counts(conditions: dict[str, str]) -> str:
    return ", ".join(f"count(*) FILTER (WHERE {test}) AS {name}" for name, test in conditions.items())


def _select(query: str, before: int, after: int, evaluators: list[Any]) -> list[dict[str, Any]]:
    with connection.cursor() as cursor:
        cursor.execute(query, {"before": before, "after": after, "evaluators": evaluators})
        names = [column.name for column in cursor.description]
        return [dict(zip(names, values, strict=True)) for values in cursor.fetchall()]
