"""An evaluator's latest results in a config, grouped by a facet of their rows, or by another's results."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models import Count, F, Max, OuterRef, Q, QuerySet, Subquery, Sum

from autopop.analysis import reports, stats
from autopop.analysis.labels import COMMONEST_FIRST, LabelShare, LabelShares, counts_in_config
from autopop.datasets import facets
from autopop.db import clock
from autopop.models import (
    ACTIVE_STATUSES,
    SUMMARISED,
    ConfigEvaluator,
    Dataset,
    EvaluationConfig,
    EvaluationRun,
    Evaluator,
    HourlyRollup,
    Note,
    Row,
    RowState,
    RowVersion,
    Topic,
)

MAX_GROUPS = 50
MAX_KEYS = 100
MAX_LABELS = 5  # of each group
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
    labels: list[LabelShare]  # the commonest
    has_more_labels: bool

    @property
    def is_small(self) -> bool:
        return (self.passed + self.failed or self.scored) < FEW_ROWS


@dataclass(frozen=True)
class Breakdown:
    groups: list[BreakdownGroup]  # the worst first
    groups_left_out: int
    lower_is_better: bool = False  # if so, the groups are ranked by their means, the highest first


def grouping_use(config: EvaluationConfig, by: str) -> facets.Use | None:
    """Checks the facet. If it is an evaluator's result, returns that evaluator with its config."""
    try:
        facets.check(by)
        uses = facets.uses_in(config.dataset) if facets.is_of_result(by) else []
        return facets.use_of(by, uses, config=config.name)
    except ValidationError as error:
        raise ValidationError({"by": error.messages}) from None


def query(config: EvaluationConfig, evaluator: Evaluator, by: str) -> reports.Query[Breakdown]:
    dataset, grouping = config.dataset, grouping_use(config, by)
    use = config.evaluators.filter(evaluator=evaluator).with_versions().first()
    cost = _cost(dataset)
    groups_stamp = results_stamp(Q(config=grouping.config_id)) if grouping else traffic_stamp(dataset, cost)
    if by == "failure_mode":
        groups_stamp.append(_failure_modes_stamp(dataset))
    if by == "topic":
        groups_stamp.append(_topics_stamp(dataset))
    return reports.Query(
        compute,
        dataset,
        stamp=[dataset.last_number, dataset.row_count, results_stamp(Q(config=config.pk)), groups_stamp],
        results=cost,
        arguments={
            "dataset_id": dataset.pk,
            "config": config.pk,
            "evaluator": evaluator.pk,
            "by": by,
            "grouping": grouping and list(grouping),
            "lower_is_better": use is not None and use.lower_is_better,
        },
    )


def traffic_stamp(dataset: Dataset, cost: int) -> list[Any]:
    """Tags and metadata can change while the dataset does not, so a stamp has the sources' revisions."""
    sources = dataset.team.sources.order_by("pk")
    if cost > reports.MAX_INLINE_RESULTS:
        linked = reports.Query(
            find_sources,
            dataset,
            stamp=dataset.last_number,
            results=cost,
            arguments={"dataset_id": dataset.pk},
        ).read()
        sources = sources.filter(pk__in=linked.figures or []) if linked.is_current else sources
    return list(sources.values_list("pk", "revision", "session_count"))


def _failure_modes_stamp(dataset: Dataset) -> list[Any]:
    """No source's revision shows a rename, or a note on a row that has no session."""
    links = Note.failure_modes.through.objects.filter(failuremode__team=dataset.team_id)
    by_mode = links.values_list("failuremode__name").annotate(Count("pk"), Max("pk"))
    return list(by_mode.order_by("failuremode__name"))


def _topics_stamp(dataset: Dataset) -> list[Any]:
    """No source's revision shows a merge, or a new name from a person, a provider or a regrouping."""
    topics = Topic.objects.filter(source__team=dataset.team_id)
    return list(topics.order_by("pk").values_list("pk", "name", "merged_into"))


def results_stamp(of_configs: Q) -> list[Any]:
    its_runs = EvaluationRun.objects.filter(SUMMARISED, of_configs)
    # Only an active run adds results. The newest run's id also shows that runs have started and ended since.
    newest = its_runs.order_by("-pk").values("pk")[:1]
    active = its_runs.filter(status__in=ACTIVE_STATUSES).values("pk")
    runs = EvaluationRun.objects.filter(pk__in=active.union(newest)).order_by("pk")
    # A change of candidate withdraws results without any run, and deletes their rollups.
    has_rollups = HourlyRollup.objects.filter(of_configs).exists()
    return [list(runs.values_list("pk", "scored", "errors", "skipped")), has_rollups]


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
    keyed |= _evaluator_names(dataset)
    return [*facets.FIXED, *(f"{kind}.{name}" for kind, names in keyed.items() for name in names if name)]


def _evaluator_names(dataset: Dataset) -> dict[str, list[str]]:
    """The evaluators for each kind of result facet. One that several configs use is named with each."""
    # For EXISTS, PostgreSQL might read every count there is.
    counts = counts_in_config(OuterRef("config"), OuterRef("evaluator"))
    any_label = Subquery(counts.order_by(*COMMONEST_FIRST).values("label")[:1])
    uses = ConfigEvaluator.objects.filter(config__dataset=dataset, config__deleted_at=None)
    found = list(uses.values_list("config__name", "evaluator__name", any_label))
    configs = Counter(name for _, name, _ in found)
    names = {f"{config}/{name}" if configs[name] > 1 else name: labelled for config, name, labelled in found}
    return {facets.LABEL: [name for name, labelled in names.items() if labelled], facets.OUTCOME: list(names)}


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
    return common_keys(_current(dataset_id))


def common_keys(among: QuerySet[Row]) -> list[str]:
    """The metadata keys that most of these rows have."""
    rows = among.values(keys=facets.metadata_keys())
    sql = "SELECT key FROM ({}) AS r, unnest(keys) AS key GROUP BY key ORDER BY count(*) DESC, key"
    return sorted(key for (key,) in _select(f"{sql} LIMIT {MAX_KEYS}", rows))


# A group has a line with a null label for its totals, and then one for each of its commonest labels.
_GROUPS = f"""
SELECT * FROM (
    SELECT row_number() OVER (PARTITION BY value ORDER BY label IS NOT NULL, count(*) DESC, label) AS place,
        value, label, count(*) FILTER (WHERE status = 'scored'), count(*) FILTER (WHERE passed),
        count(*) FILTER (WHERE NOT passed), count(*) FILTER (WHERE status = 'error'),
        count(*) FILTER (WHERE status = 'skipped'), count(score), avg(score), stddev_samp(score)
    FROM ({{}}) AS r LEFT JOIN unnest(found) AS value ON true
    GROUP BY GROUPING SETS ((value), (value, label)) HAVING GROUPING(label) = 1 OR label <> ''
) AS lines WHERE place <= {MAX_LABELS + 2} ORDER BY place"""


def compute(
    *,
    dataset_id: int,
    config: int,
    evaluator: int,
    by: str,
    grouping: Sequence[Any] | None = None,
    lower_is_better: bool = False,
) -> Breakdown:
    is_latest = Q(results__config=config, results__evaluator=evaluator, results__is_latest=True)
    outcome = {name: F(f"results__{name}") for name in ("status", "passed", "score", "label")}
    values = facets.values_of(by, facets.Use(*grouping) if grouping else None)
    rows = _current(dataset_id).filter(is_latest).values(found=values, **outcome)
    totals, labels = {}, defaultdict(list)
    for _, value, label, *counts in _select(_GROUPS, rows):
        if label is None:
            totals[value] = counts
        else:
            labels[value].append((label, counts[0]))
    groups = [_group(value, labels[value], *counts) for value, counts in totals.items()]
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
    labels: list[tuple[str, int]],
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
    shares = LabelShares.of(labels, scored=scored, limit=MAX_LABELS)
    return BreakdownGroup(
        value, scored, passed, failed, errors, skipped, *rate, mean, spread, shares.labels, shares.has_more
    )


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
