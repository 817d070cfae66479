"""The SQL that pairs two runs' rows by id. A count and the list behind it share one condition.

A row's trials are first merged into one record. Its `share` is that of its verdicts that pass, so without
trials it is 1 or 0. Passes of three trials, before and after:

    3 → 0  broken        3 → 1, 2 → 0, 2 → 2  flaky        0 → 3  fixed
"""

from typing import Any

from django.db import connection

from autopop.analysis.changes import FAR
from autopop.models import EvaluationRun

# `b` is the run before, and `a` the run after. An error or a skip has no verdict and no score.
OF_RESULTS = {
    "broken": f"b.share - a.share > {FAR}",
    "fixed": f"a.share - b.share > {FAR}",
    "flaky": f"abs(a.share - b.share) <= {FAR} AND (a.share NOT IN (0, 1) OR b.share NOT IN (0, 1))",
    # It passed before, or had only a score or label. Now it has an error, a skip or no result, in any trial.
    "lost": """(b.share > 0 OR b.share IS NULL AND b.row_id IS NOT NULL)
        AND (a.row_id IS NULL OR b.share > 0 AND a.share IS NULL OR b.is_whole AND NOT a.is_whole)
        AND NOT (SELECT is_erased FROM autopop_row WHERE id = b.row_id)""",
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

_SCOPE = """(SELECT row_id, digest, v.id FROM autopop_scopedrow s
    JOIN autopop_rowversion v ON v.id = s.row_version_id WHERE run_id = %({})s)"""
_ROWS = f"{_SCOPE.format('before')} b FULL JOIN {_SCOPE.format('after')} a USING (row_id)"
_SCORED = """FROM autopop_evaluationresult
    WHERE run_id = %({side})s AND evaluator_id = ANY(%(evaluators)s::bigint[]) AND status = 'scored'"""
_ONE_TRIAL = f"""(SELECT row_id, evaluator_id, passed::int::float AS share, score, label, true AS is_whole,
    score IS DISTINCT FROM passed::int AS is_graded {_SCORED})"""
# Scores are added as decimals, so that the same ones in another order have exactly the same mean.
_MERGED_TRIALS = f"""(SELECT row_id, evaluator_id, avg(passed::int::float) AS share,
    avg(score::numeric)::float AS score, mode() WITHIN GROUP (ORDER BY label COLLATE "C") AS label,
    count(*) = {{trials}} AS is_whole, bool_or(score IS DISTINCT FROM passed::int) AS is_graded
    {_SCORED} GROUP BY row_id, evaluator_id)"""
_IN_BOTH = "a.row_id = b.row_id"


def count_rows(*, before: int, after: int) -> dict[str, Any]:
    return _select(f"SELECT {_counts({'shared': _IN_BOTH, **OF_ROWS})} FROM {_ROWS}", before, after)[0]


def count_other_inputs(*, before: int, after: int, answers: list[str]) -> int:
    """How many rows differ between the runs in any cell but the `answers`."""
    inputs = "(SELECT cells::jsonb - %(answers)s::text[] FROM autopop_rowversion WHERE id = {}.id)"
    differs = f"{OF_ROWS['edited']} AND {inputs.format('a')} <> {inputs.format('b')}"
    (found,) = _select(f"SELECT {_counts({'edited': differs})} FROM {_ROWS}", before, after, answers=answers)
    return int(found["edited"])


def count_results(*, before: int, after: int, evaluators: list[int]) -> dict[int, dict[str, Any]]:
    """The counts and means by evaluator id. An evaluator with no score in either run is left out."""
    counts = {
        "compared": _IN_BOTH,
        "passed_before": "b.share = 1 AND a.share IS NOT NULL",
        "passed_after": "a.share = 1 AND b.share IS NOT NULL",
        "fell": "a.share < b.share",
        "graded": f"{_IN_BOTH} AND (a.is_graded OR b.is_graded)",
        **OF_RESULTS,
    }
    query = f"""SELECT evaluator_id, {_counts(counts)}, {_means("share")}, {_means("score")},
            sum(abs(a.share - b.share)) AS share_moves, sum((a.share - b.share) ^ 2) AS share_squares
        FROM {_results(before, after)} GROUP BY evaluator_id"""
    return {found["evaluator_id"]: found for found in _select(query, before, after, evaluators=evaluators)}


def count_setbacks(*, before: int, after: int, evaluators: list[int], most: int) -> dict[str, Any]:
    """Counts rows once, however many evaluators they trouble, and gives the first few that are broken."""
    kinds = ", ".join(f"{OF_RESULTS[name]} AS {name}" for name in ("broken", "lost", "flaky"))
    query = f"""WITH pair AS (SELECT row_id, evaluator_id, {kinds} FROM {_results(before, after)} OFFSET 0),
        by_row AS (
            SELECT row_id, bool_or(broken OR lost) AS broken, bool_or(lost) AS lost,
                array_agg(evaluator_id) FILTER (WHERE broken OR lost) AS evaluator_ids
            FROM pair WHERE broken OR lost OR flaky GROUP BY row_id
        )
        SELECT {_counts({"broken": "broken", "lost": "lost", "flaky": "broken IS NOT TRUE"})}, ARRAY(
            SELECT json_build_array(row_id, evaluator_ids) FROM by_row WHERE broken
            ORDER BY lost IS NOT TRUE, row_id LIMIT %(most)s
        ) AS first FROM by_row"""
    return _select(query, before, after, evaluators=evaluators, most=most)[0]


def row_ids(*, before: int, after: int, evaluator: int | None, change: str) -> list[int]:
    """The ids of the rows with this kind of change, in ascending order."""
    if change in OF_ROWS:
        found = _where(_ROWS, OF_ROWS[change])
    elif change == UNCOMPARED:
        found = f"{_where(_ROWS, _IN_BOTH)} EXCEPT {_where(_results(before, after), _IN_BOTH)}"
    else:
        found = _where(_results(before, after), OF_RESULTS[change])
    (answer,) = _select(f"SELECT ARRAY({found} ORDER BY 1) AS ids", before, after, evaluators=[evaluator])
    return list(answer["ids"])


def _results(before: int, after: int) -> str:
    trials = dict(EvaluationRun.objects.filter(pk__in=[before, after]).values_list("pk", "trials"))
    old, new = (
        (_MERGED_TRIALS if trials.get(pk, 1) > 1 else _ONE_TRIAL).format(side=side, trials=trials.get(pk))
        for side, pk in (("before", before), ("after", after))
    )
    # Postgres never runs a FULL JOIN as a nested loop. For an inner join it would choose one, and be very
    # slow, when a run is newer than the table's statistics.
    return f"{old} b FULL JOIN {new} a USING (row_id, evaluator_id)"


def _means(column: str) -> str:
    """Over the rows that have a value in both runs."""
    old, new = f"b.{column}", f"a.{column}"
    return f"""count({new} - {old}) AS {column}_count,
        avg({old}) FILTER (WHERE {new} IS NOT NULL) AS {column}_before,
        avg({new}) FILTER (WHERE {old} IS NOT NULL) AS {column}_after,
        avg({new} - {old}) AS {column}_change, stddev_samp({new} - {old}) AS {column}_deviation"""


def _where(pairs: str, condition: str) -> str:
    # OFFSET 0 stops Postgres from using the condition to turn the FULL JOIN into an inner join.
    return (
        f"SELECT row_id FROM (SELECT row_id, {condition} AS holds FROM {pairs} OFFSET 0) AS pair WHERE holds"
    )


def _counts(conditions: dict[str, str]) -> str:
    return ", ".join(f"count(*) FILTER (WHERE {test}) AS {name}" for name, test in conditions.items())


def _select(query: str, before: int, after: int, **parameters: Any) -> list[dict[str, Any]]:
    with connection.cursor() as cursor:
        cursor.execute(query, {"before": before, "after": after, **parameters})
        names = [column.name for column in cursor.description]
        return [dict(zip(names, values, strict=True)) for values in cursor.fetchall()]
