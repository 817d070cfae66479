"""An evaluator's latest results in a config, grouped by a facet of their rows."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models import F, OuterRef, Q, QuerySet, Subquery, Sum

from autopop.analysis import reports, stats
from autopop.datasets import facets
from autopop.db import clock
from autopop.models import (
    ACTIVE_STATUSES,
    Dataset,
    EvaluationConfig,
    EvaluationRun,
    Evaluator,
    Row,
    RowState,
    RowVersion,
)

MAX_GROUPS = 50
MAX_KEYS = 100
FEW_ROWS = 5
SAMPLE_ROWS, SAMPLE_KEYS = 20, 3
KEYS_SECONDS = 600
# Finding a row's values takes about as long as reading this many results, and one more for each kilobyte.
ROW_COST = 10


@dataclass(frozen=True)
class BreakdownGroup:
    value: str | None  # None for the rows that have no value
    scored: int
    passed: int
    failed: int
    errors: int
    skipped: int
    pass_rate: float | None
    interval: stats.Interval | None  # of the pass rate
    mean: float | None
    mean_interval: stats.Interval | None

    @property
    def is_small(self) -> bool:
        return (self.passed + self.failed or self.scored) < FEW_ROWS


@dataclass(frozen=True)
class Breakdown:
    groups: list[BreakdownGroup]  # the worst first
    groups_left_out: int
    lower_is_better: bool = False  # if so, the groups are ranked by their means, the highest first


def query(config: EvaluationConfig, evaluator: Evaluator, by: str) -> reports.Query[Breakdown]:
    try:
        facets.check(by)
    except ValidationError as error:
        raise ValidationError({"by": error.messages}) from None
    dataset = config.dataset
    use = config.evaluators.filter(evaluator=evaluator).select_related("evaluator__current").first()
    # Tags and metadata can change while the dataset does not, so the stamp has the sources' revisions.
    cost, sources = _cost(dataset), dataset.team.sources.order_by("pk")
    if cost > reports.MAX_INLINE_RESULTS:
        linked = reports.Query(
            find_sources,
            dataset,
            stamp=dataset.last_number,
            results=cost,
            arguments={"dataset_id": dataset.pk},
        ).read()
        sources = sources.filter(pk__in=linked.figures or []) if linked.is_current else sources
    revisions = list(sources.values_list("pk", "revision", "session_count"))
    # Only an active run adds results. The newest run's id also shows that runs have started and ended since.
    newest = config.runs.order_by("-pk").values("pk")[:1]
    active = config.runs.filter(status__in=ACTIVE_STATUSES).values("pk")
    runs = EvaluationRun.objects.filter(pk__in=active.union(newest)).order_by("pk")
    # A change of candidate withdraws results without any run, and deletes their rollups.
    results = [list(runs.values_list("pk", "scored", "errors", "skipped")), config.rollups.exists()]
    return reports.Query(
        compute,
        dataset,
        stamp=[dataset.last_number, dataset.row_count, results, revisions],
        results=cost,
        arguments={
            "dataset_id": dataset.pk,
            "config": config.pk,
            "evaluator": evaluator.pk,
            "by": by,
            "lower_is_better": use is not None and use.lower_is_better,
        },
    )


def search(config: EvaluationConfig, evaluator: Evaluator, by: str, group: BreakdownGroup) -> dict[str, str]:
    """The parameters of the row search that finds just the group's rows."""
    of_group = {"without": by} if group.value is None else {"by": by, "group": group.value}
    return {"config": config.name, "evaluator": evaluator.name, **of_group}


def keys_of(dataset: Dataset) -> reports.Query[list[str]]:
    """The dataset's metadata keys. New ones are rare, so the stamp changes only now and then."""
    return reports.Query(
        find_keys,
        dataset,
        stamp=[clock.now().timestamp() // KEYS_SECONDS, dataset.row_count.bit_length()],
        results=_cost(dataset),
        arguments={"dataset_id": dataset.pk},
    )


def facets_of(dataset: Dataset, keys: Iterable[str]) -> list[str]:
    keyed = {facets.METADATA: keys, facets.COLUMN: dataset.columns[:MAX_KEYS]}
    return [*facets.FIXED, *(f"{kind}.{name}" for kind, names in keyed.items() for name in names if name)]


def first_facet(dataset: Dataset) -> str:
    """The facet that a page opens with: the first on which some of the newest rows differ."""
    newest = list(dataset.current_rows().reverse().values_list("pk", flat=True)[:SAMPLE_ROWS])
    sample = Row.objects.filter(pk__among=newest)
    keys = sorted(set().union(*sample.values_list(facets.metadata_keys(), flat=True)))[:SAMPLE_KEYS]
    offered = [*facets.FIXED, *(f"{facets.METADATA}.{key}" for key in keys)]
    found = sample.values_list(*map(facets.values_of, offered))
    for facet, values in zip(offered, zip(*found, strict=True), strict=False):
        groups = len(set(map(frozenset, values)))
        # A key with a value of its own in every row is an id.
        if groups > 1 and (facet in facets.FIXED or groups < len(newest)):
            return facet
    return "model"


def find_sources(*, dataset_id: int) -> list[int]:
    """The sources of the dataset's rows. Traffic in any other source cannot change a breakdown."""
    linked = _current(dataset_id).filter(session__isnull=False)
    return list(linked.values_list("session__source", flat=True).distinct())


def find_keys(*, dataset_id: int) -> list[str]:
    """The metadata keys that most rows have."""
    rows = _current(dataset_id).values(keys=facets.metadata_keys())
    sql = "SELECT key FROM ({}) AS r, unnest(keys) AS key GROUP BY key ORDER BY count(*) DESC, key"
    return sorted(key for (key,) in _select(f"{sql} LIMIT {MAX_KEYS}", rows))


_GROUPS = """
SELECT value, count(*) FILTER (WHERE status = 'scored'), count(*) FILTER (WHERE passed),
    count(*) FILTER (WHERE NOT passed), count(*) FILTER (WHERE status = 'error'),
    count(*) FILTER (WHERE status = 'skipped'), count(score), avg(score), stddev_samp(score)
FROM ({}) AS r LEFT JOIN unnest(found) AS value ON true GROUP BY value"""


def compute(
    *, dataset_id: int, config: int, evaluator: int, by: str, lower_is_better: bool = False
) -> Breakdown:
    is_latest = Q(results__config=config, results__evaluator=evaluator, results__is_latest=True)
    outcome = {name: F(f"results__{name}") for name in ("status", "passed", "score")}
    rows = _current(dataset_id).filter(is_latest).values(found=facets.values_of(by), **outcome)
    groups = [_group(*counts) for counts in _select(_GROUPS, rows)]
    has_verdicts = any(group.interval for group in groups)
    sign = -1 if lower_is_better and not has_verdicts else 1

    def worst_first(group: BreakdownGroup) -> tuple[Any, ...]:
        """Sort by the good end of the group's interval.

        Groups of a few rows prove little, so they go last.
        """
        interval = group.interval if has_verdicts else group.mean_interval
        best = max(sign * end for end in interval) if interval else math.inf
        mean = sign * (group.mean or 0)
        return not group.scored, group.is_small, best, mean, -group.scored, group.value or ""

    named = [group for group in groups if group.value is not None]
    unnamed = [group for group in groups if group.value is None]
    shown = heapq.nsmallest(MAX_GROUPS, named, key=worst_first) + unnamed
    return Breakdown(sorted(shown, key=worst_first), len(groups) - len(shown), lower_is_better=sign < 0)


def _group(
    value: str | None,
    scored: int,
    passed: int,
    failed: int,
    errors: int,
    skipped: int,
    measured: int,
    mean: float | None,
    deviation: float | None,
) -> BreakdownGroup:
    judged = passed + failed
    rate = (passed / judged if judged else None, stats.rate_interval(passed, judged))
    spread = stats.mean_interval(mean=mean or 0, deviation=deviation or 0, count=measured)
    return BreakdownGroup(value, scored, passed, failed, errors, skipped, *rate, mean, spread)


def _cost(dataset: Dataset) -> int:
    cost = dataset.row_count * ROW_COST
    if cost <= reports.MAX_INLINE_RESULTS:
        size = Subquery(RowVersion.objects.filter(pk=OuterRef("version")).values("size"))
        cost += _current(dataset.pk).aggregate(size=Sum(size, default=0))["size"] // 1000
    return cost


def _current(dataset_id: int) -> QuerySet[Row]:
    return Row.objects.filter(dataset=dataset_id, state=RowState.CURRENT)


def _select(outer: str, rows: QuerySet[Row, Any]) -> list[Any]:
    """Run SQL around a queryset, since the ORM cannot group by the items of an array."""
    sql, params = rows.query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(outer.format(sql), params)
        return list(cursor.fetchall())
