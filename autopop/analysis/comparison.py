"""Compares two runs: for each evaluator, the rows that broke or were fixed, and the change in its figures."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from django.core.exceptions import ValidationError

from autopop.analysis import comparison_sql, reports, stats
from autopop.models import EvaluationRun, RunEvaluator

Direction = Literal["up", "down", "same", "unclear"]
Outcome = Literal["better", "worse", "same", "unclear"]


@dataclass(frozen=True)
class MetricChange:
    """The change in a pass rate or a mean, over the rows that have a value in both runs."""

    count: int
    before: float
    after: float
    change: float
    interval: stats.Interval | None  # paired, at 95%
    direction: Direction  # up or down only if the interval excludes zero and enough rows changed


@dataclass(frozen=True)
class EvaluatorDifference:
    """How one evaluator's results differ between the runs. The counts are of rows."""

    compared: int = 0  # scored in both runs
    uncompared: int = 0  # in both runs, but with an error, a skip or no result in one
    passed_before: int = 0
    passed_after: int = 0
    fixed: int = 0
    broken: int = 0
    higher: int = 0
    lower: int = 0
    relabelled: int = 0
    pass_rate: MetricChange | None = None
    mean: MetricChange | None = None  # None if the scores only repeat pass or fail


@dataclass(frozen=True)
class RowCounts:
    shared: int
    edited: int  # shared, but with different cells
    only_before: int
    only_after: int


@dataclass(frozen=True)
class ComparisonTotals:
    rows: RowCounts
    evaluators: dict[str, EvaluatorDifference]  # by id, since a name can change while a report is cached


@dataclass(frozen=True)
class SharedEvaluator:
    """An evaluator that both runs have, with the version and mapping that each used."""

    before: RunEvaluator
    after: RunEvaluator

    @property
    def id(self) -> int:
        return self.after.version.evaluator_id

    @property
    def remapped(self) -> dict[str, tuple[str | None, str | None]]:
        """The inputs that come from another path, with both paths."""
        old, new = self.before.column_mapping, self.after.column_mapping
        return {name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}

    def difference(self, figures: ComparisonTotals) -> EvaluatorDifference:
        return figures.evaluators[str(self.id)]

    def outcome(self, figures: ComparisonTotals) -> Outcome | None:
        """Whether it got better or worse, going by the pass rate or, without one, by the mean."""
        difference = self.difference(figures)
        if (decisive := difference.pass_rate or difference.mean) is None:
            return None
        if decisive.direction == "same" or decisive.direction == "unclear":
            return decisive.direction
        is_up_worse = difference.pass_rate is None and self.after.lower_is_better
        return "worse" if (decisive.direction == "up") == is_up_worse else "better"


class Comparison:
    def __init__(self, before: EvaluationRun, after: EvaluationRun) -> None:
        if before.dataset_id != after.dataset_id:
            problem = f"{before} is on the dataset “{before.dataset}”. Choose a run on “{after.dataset}”."
            raise ValidationError({"baseline": problem})
        self.before, self.after = before, after
        old, new = _evaluators_by_id(before), _evaluators_by_id(after)
        self.shared = {
            each.version.evaluator.name: SharedEvaluator(old[pk], each)
            for pk, each in new.items()
            if pk in old
        }
        self.only_before = [each for pk, each in old.items() if pk not in new]
        self.only_after = [each for pk, each in new.items() if pk not in old]

    def figures(self) -> reports.Query[ComparisonTotals]:
        return self._query(compute, evaluators=[each.id for each in self.shared.values()])

    def row_ids(self, change: str, evaluator: str) -> reports.Query[list[int]]:
        changes = [*comparison_sql.OF_RESULTS, comparison_sql.UNCOMPARED, *comparison_sql.OF_ROWS]
        if change not in changes:
            raise ValidationError({"change": f"Use one of: {', '.join(changes)}."})
        if evaluator not in self.shared and (evaluator or change not in comparison_sql.OF_ROWS):
            names = ", ".join(self.shared) or "there is none"
            raise ValidationError({"evaluator": f"Name an evaluator that both runs have: {names}."})
        chosen = None if change in comparison_sql.OF_ROWS else self.shared[evaluator].id
        return self._query(comparison_sql.row_ids, evaluator=chosen, change=change)

    def _query(self, function: Any, **arguments: Any) -> reports.Query[Any]:
        runs = self.before, self.after
        return reports.Query(
            function,
            self.after.dataset,
            stamp=[run.done for run in runs],  # A run's rows are fixed, and it only gains results.
            results=sum(run.total for run in runs),
            arguments={"before": self.before.pk, "after": self.after.pk, **arguments},
        )


def compute(*, before: int, after: int, evaluators: list[int]) -> ComparisonTotals:
    rows = RowCounts(**comparison_sql.count_rows(before=before, after=after))
    counts = comparison_sql.count_results(before=before, after=after, evaluators=evaluators)
    return ComparisonTotals(
        rows, {str(pk): _difference(counts.get(pk), shared=rows.shared) for pk in evaluators}
    )


def _difference(found: dict[str, Any] | None, *, shared: int) -> EvaluatorDifference:
    if found is None:
        return EvaluatorDifference(uncompared=shared)
    judged, fixed, broken = found["judged"], found["fixed"], found["broken"]
    before, after = found["kept"] + broken, found["kept"] + fixed
    pass_rate = mean = None
    if judged:
        # Each row's change is 1, -1 or 0.
        deviation = math.sqrt((fixed + broken - (fixed - broken) ** 2 / judged) / max(judged - 1, 1))
        rates = before / judged, after / judged, (fixed - broken) / judged
        pass_rate = _change(judged, *rates, deviation, is_significant=stats.is_beyond_chance(fixed, broken))
    if found["measured"] and found["graded"]:
        means = found["mean_before"], found["mean_after"], found["mean_change"]
        # A few large falls can outweigh many small rises, so only the number of changes is tested.
        is_significant = stats.is_beyond_chance(found["higher"] + found["lower"], 0)
        mean = _change(found["measured"], *means, found["deviation"] or 0, is_significant=is_significant)
    return EvaluatorDifference(
        compared=found["compared"],
        uncompared=shared - found["compared"],
        passed_before=before,
        passed_after=after,
        pass_rate=pass_rate,
        mean=mean,
        **{name: found[name] for name in comparison_sql.OF_RESULTS},
    )


def _change(
    count: int, before: float, after: float, change: float, deviation: float, *, is_significant: bool
) -> MetricChange:
    """The interval alone does not decide, because two rows that changed equally give one of no width."""
    interval = stats.mean_interval(mean=change, deviation=deviation, count=count)
    direction: Direction = "unclear" if change or deviation else "same"
    if is_significant and interval and interval.excludes_zero:
        direction = "up" if change > 0 else "down"
    return MetricChange(count, before, after, change, interval, direction)


def _evaluators_by_id(run: EvaluationRun) -> dict[int, RunEvaluator]:
    return {each.version.evaluator_id: each for each in run.evaluators.select_related("version__evaluator")}
