"""How many conversations, or in message mode turns, each row stands for, and a summary weighted by that.

A row stands for itself and for what rules skipped as repeats of it. If a greeting that passes stands for 9
turns and a complaint that fails for 1, the plain pass rate is 50% and the weighted one is 90%.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.db import connection
from django.db.models import Count, Exists, OuterRef, Q, QuerySet
from django.db.models.functions import JSONArray

from autopop.analysis import reports
from autopop.analysis.breakdown import results_stamp
from autopop.analysis.labels import NO_LABELS, LabelShares
from autopop.datasets import facets
from autopop.models import (
    Dataset,
    EvaluationConfig,
    Mode,
    ResultStatus,
    Row,
    RowState,
    RuleActivity,
    SkippedItem,
    SkippedItemState,
)
from autopop.models.runs import RatesMixin
from autopop.text.numbers import counted, percent

_WEIGHTED = """
WITH weighted AS (
    SELECT r.id, 1 + coalesce(repeats.count, 0) AS weight
    FROM autopop_row r LEFT JOIN ({repeats}) AS repeats (row_id, count) ON repeats.row_id = r.id
    WHERE r.dataset_id = %s AND r.state = 'current'
)
SELECT evaluator_id, status, passed, label, sum(weight)::bigint,
    coalesce(sum(weight) FILTER (WHERE score IS NOT NULL), 0)::bigint, coalesce(sum(score * weight), 0)
FROM weighted JOIN autopop_evaluationresult ON row_id = weighted.id AND config_id = %s AND is_latest
GROUP BY 1, 2, 3, 4
UNION ALL SELECT NULL, NULL, NULL, NULL, coalesce(sum(weight), 0)::bigint, count(*), 0 FROM weighted"""


@dataclass
class WeightedTotals(RatesMixin):
    """One evaluator's latest results, each counted once for everything that its row stands for."""

    scored: int = 0
    passed: int = 0
    failed: int = 0
    errors: int = 0
    skipped: int = 0
    unscored: int = 0
    score_count: int = 0
    score_sum: float = 0
    labels: LabelShares = NO_LABELS

    @property
    def left_out(self) -> int:
        return self.errors + self.skipped + self.unscored


@dataclass(frozen=True)
class WeightedSummary:
    rows: int
    stands_for: int
    evaluators: dict[int, WeightedTotals] = field(default_factory=dict)

    def of(self, evaluator_id: int) -> WeightedTotals:
        return self.evaluators.get(evaluator_id, WeightedTotals(unscored=self.stands_for))


def recorded_repeats() -> QuerySet[SkippedItem]:
    return SkippedItem.objects.filter(state=SkippedItemState.CURRENT, duplicate_of__isnull=False)


def repeats(dataset: Dataset, row_ids: Collection[int] | None = None) -> QuerySet[SkippedItem]:
    """The skipped items that these rows stand for or, by default, that any of the dataset's rows does.

    An item that has since got a row of its own is left out. One that two rules skipped counts for the first.
    """
    same = {"session": OuterRef("session")}
    if dataset.mode == Mode.MESSAGE:
        same["turn"] = OuterRef("turn")
    own_row = Row.objects.filter(dataset=dataset.pk, state=RowState.CURRENT, **same)
    every = recorded_repeats().filter(dataset=dataset.pk)
    found = every if row_ids is None else recorded_repeats().filter(duplicate_of_id__among=row_ids)
    if dataset.rules.all()[:2].count() > 1 or _count_detached(dataset):
        found = found.filter(~Exists(every.filter(pk__lt=OuterRef("pk"), **same)))
    return found.filter(~Exists(own_row))


def repeats_stamp(dataset: Dataset) -> list[Any]:
    """Changes whenever the dataset's repeats do. Counting them would take longer the more there are."""
    # A rule adds to one of its two newest activities, one for its own runs and one for its backfills.
    history = RuleActivity.objects.filter(rule=OuterRef("pk")).order_by("-pk")
    recent = ArraySubquery(history.values(activity=JSONArray("pk", "read"))[:2])
    state = ("pk", "source", "source__revision", "source__session_count", "criteria_revision")
    rules = list(dataset.rules.order_by("pk").values_list(*state, recent))
    return [dataset.last_number, dataset.last_removal, rules, _count_detached(dataset)]


def _count_detached(dataset: Dataset) -> int:
    """Counts the items that were skipped before their rule was edited, backfilled or deleted."""
    return dataset.skipped_items.filter(rule=None).count() if dataset.has_skipped_items else 0


def _cost(found: QuerySet[SkippedItem]) -> int:
    """Counts only as far as it takes to know that a worker should do the rest."""
    return found[: reports.MAX_INLINE_RESULTS + 1].count()


def of_rows(dataset: Dataset, row_ids: Sequence[int]) -> reports.Query[dict[int, int]] | None:
    """What these rows stand for, or None if each stands only for itself. One row can have millions."""
    if not dataset.has_skipped_items:
        return None
    if not (cost := _cost(recorded_repeats().filter(duplicate_of_id__among=row_ids))):
        return None
    return reports.Query(
        compute_rows,
        dataset,
        stamp=cost > reports.MAX_INLINE_RESULTS and repeats_stamp(dataset),
        results=cost,
        arguments={"dataset_id": dataset.pk, "row_ids": sorted(row_ids)},
    )


def compute_rows(*, dataset_id: int, row_ids: list[int]) -> dict[int, int]:
    """Leaves out the rows that stand only for themselves."""
    by_row = _by_row(repeats(Dataset.objects.get(pk=dataset_id), row_ids))
    return {row_id: 1 + count for row_id, count in by_row}


def _by_row(found: QuerySet[SkippedItem]) -> QuerySet[SkippedItem, tuple[int, int]]:
    return found.values_list("duplicate_of").annotate(Count("pk"))


def caveats(dataset: Dataset) -> list[str]:
    """Sentences on what no row stands for, and on what was skipped under other settings."""
    found, rules = [], dataset.rules.select_related("source").order_by("name")
    for rule in rules:
        if cap := rule.max_per_group:
            group = f"{counted(cap['rows'], 'row')} for each group ({facets.title(cap['by'])})"
            found.append(f"The rule “{rule}” keeps at most {group}, and nothing stands for the rest.")
        if rule.sample_rate < 1:
            found.append(f"The rule “{rule}” takes a sample of {percent(rule.sample_rate)} of its matches.")
    for source in dict.fromkeys(rule.source for rule in rules if dataset.has_skipped_items):
        if source.retention_days is not None:
            kept = counted(source.retention_days, "day")
            found.append(
                f"The source “{source}” keeps conversations for {kept}, and older repeats do not count."
            )
    if detached := _count_detached(dataset):
        items = counted(detached, f"skipped {dataset.item_noun}")
        found.append(
            f"For {items}, the decision is from before a rule was edited, backfilled or deleted. "
            "A backfill decides again on those that its rule matches."
        )
    return found


def summary(config: EvaluationConfig) -> reports.Query[WeightedSummary]:
    dataset = config.dataset
    uses = list(config.evaluators.order_by("evaluator").values_list("evaluator", flat=True))
    results = results_stamp(Q(config=config.pk))
    return reports.Query(
        compute_summary,
        dataset,
        stamp=[repeats_stamp(dataset), uses, results],
        results=_cost(recorded_repeats().filter(dataset=dataset.pk)) + dataset.row_count * len(uses),
        arguments={"dataset_id": dataset.pk, "config_id": config.pk},
    )


def compute_summary(*, dataset_id: int, config_id: int) -> WeightedSummary:
    sql, parameters = _by_row(repeats(Dataset.objects.get(pk=dataset_id))).query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(_WEIGHTED.format(repeats=sql), [*parameters, dataset_id, config_id])
        lines = cursor.fetchall()
    stands_for, rows = next(line[4:6] for line in lines if line[0] is None)
    totals: dict[int, WeightedTotals] = defaultdict(lambda: WeightedTotals(unscored=stands_for))
    labels: dict[int, Counter[str]] = defaultdict(Counter)
    for evaluator, status, passed, label, weight, score_count, score_sum in lines:
        if evaluator is None:
            continue
        its = totals[evaluator]
        its.unscored -= weight
        its.scored += weight * (status == ResultStatus.SCORED)
        its.errors += weight * (status == ResultStatus.ERROR)
        its.skipped += weight * (status == ResultStatus.SKIPPED)
        its.passed += weight * (passed is True)
        its.failed += weight * (passed is False)
        its.score_count += score_count
        its.score_sum += score_sum
        if label and status == ResultStatus.SCORED:
            labels[evaluator][label] += weight
    for evaluator, counts in labels.items():
        commonest = sorted(counts.items(), key=lambda each: (-each[1], each[0]))
        totals[evaluator].labels = LabelShares.of(commonest, scored=totals[evaluator].scored)
    return WeightedSummary(rows, stands_for, dict(totals))
