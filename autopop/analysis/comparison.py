"""Compares two runs: for each evaluator, the rows that broke or were fixed, and the change in its figures."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from django.core.exceptions import ValidationError

from autopop.analysis import comparison_sql, reports, stats
from autopop.analysis.changes import MetricChange, change_of, pass_rate_change
from autopop.models import EvaluationRun, RunEvaluator
from autopop.text import mapping

Outcome = Literal["better", "worse", "same", "unclear"]

ANSWER_INPUTS = ("output", "tool_calls")
FIRST_BROKEN = 10


@dataclass(frozen=True)
class EvaluatorDifference:
    """How one evaluator's results differ between the runs. The counts are of rows."""

    compared: int = 0  # scored in both runs
    uncompared: int = 0  # in both runs, but with an error, a skip or no result in one
    passed_before: int = 0  # in every trial
    passed_after: int = 0
    fixed: int = 0
    broken: int = 0
    flaky: int = 0  # passed in some trials and failed in others, in either run
    fell: int = 0  # broken, or flaky and passing less often
    lost: int = 0  # passed before, and now with an error, a skip or no result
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
class Setbacks:
    """Counts of rows, over all shared evaluators."""

    broken: int = 0  # including those that are lost
    lost: int = 0
    flaky: int = 0  # and not broken
    first: list[tuple[int, list[int]]] = field(default_factory=list)  # broken rows' ids, with evaluators'


@dataclass(frozen=True)
class ComparisonTotals:
    rows: RowCounts
    evaluators: dict[str, EvaluatorDifference]  # by id, since a name can change while a report is cached
    setbacks: Setbacks
    other_inputs: int  # edited rows that differ in more than the answer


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
        used = RunEvaluator.objects.filter(run__in=[before, after]).select_related("version__evaluator")
        old, new = _evaluators_by_id(before, used), _evaluators_by_id(after, used)
        self.shared = {
            each.version.evaluator.name: SharedEvaluator(old[pk], each)
            for pk, each in new.items()
            if pk in old
        }
        self.only_before = [each for pk, each in old.items() if pk not in new]
        self.only_after = [each for pk, each in new.items() if pk not in old]

    @property
    def has_trials(self) -> bool:
        return self.before.trials > 1 or self.after.trials > 1

    def figures(self) -> reports.Query[ComparisonTotals]:
        evaluators = [each.id for each in self.shared.values()]
        return self._query(compute, evaluators=evaluators, answers=self._answer_columns())

    def row_ids(self, change: str, evaluator: str) -> reports.Query[list[int]]:
        changes = [*comparison_sql.OF_RESULTS, comparison_sql.UNCOMPARED, *comparison_sql.OF_ROWS]
        if change not in changes:
            raise ValidationError({"change": f"Use one of: {', '.join(changes)}."})
        if evaluator not in self.shared and (evaluator or change not in comparison_sql.OF_ROWS):
            names = ", ".join(self.shared) or "there is none"
            raise ValidationError({"evaluator": f"Name an evaluator that both runs have: {names}."})
        chosen = None if change in comparison_sql.OF_ROWS else self.shared[evaluator].id
        return self._query(comparison_sql.row_ids, evaluator=chosen, change=change)

    def _answer_columns(self) -> list[str]:
        """The columns that are read only as the answer. A replay has none, since it answers afresh."""
        answers, others = set[str](), set[str]()
        for each in () if self.after.is_replay else self.shared.values():
            for name, path in each.after.column_mapping.items():
                (answers if name in ANSWER_INPUTS else others).update({path, *mapping.fields_read(path)})
        return sorted(answers - others)

    def _query(self, function: Any, **arguments: Any) -> reports.Query[Any]:
        runs = self.before, self.after
        return reports.Query(
            function,
            self.after.dataset,
            stamp=[run.done for run in runs],  # A run's rows are fixed, and it only gains results.
            results=sum(run.total for run in runs),
            arguments={"before": self.before.pk, "after": self.after.pk, **arguments},
        )


def compute(*, before: int, after: int, evaluators: list[int], answers: list[str]) -> ComparisonTotals:
    rows = RowCounts(**comparison_sql.count_rows(before=before, after=after))
    counts = comparison_sql.count_results(before=before, after=after, evaluators=evaluators)
    differences = {str(pk): _difference(counts.get(pk), shared=rows.shared) for pk in evaluators}
    setbacks, other_inputs = Setbacks(), rows.edited
    if any(each.broken or each.lost or each.flaky for each in differences.values()):
        found = comparison_sql.count_setbacks(
            before=before, after=after, evaluators=evaluators, most=FIRST_BROKEN
        )
        setbacks = Setbacks(**found)
    if rows.edited and answers:
        other_inputs = comparison_sql.count_other_inputs(before=before, after=after, answers=answers)
    return ComparisonTotals(rows, differences, setbacks, other_inputs)


def _difference(found: dict[str, Any] | None, *, shared: int) -> EvaluatorDifference:
    if found is None:
        return EvaluatorDifference(uncompared=shared)
    pass_rate = mean = None
    if found["share_count"]:
        pass_rate = pass_rate_change(found)
    if found["score_count"] and found["graded"]:
        # A few large falls can outweigh many small rises, so only the number of changes is tested.
        is_significant = stats.is_beyond_chance(found["higher"] + found["lower"], 0)
        mean = change_of(found, "score", is_significant=is_significant)
    counts = "compared", "passed_before", "passed_after", "fell", *comparison_sql.OF_RESULTS
    return EvaluatorDifference(
        uncompared=shared - found["compared"],
        pass_rate=pass_rate,
        mean=mean,
        **{name: found[name] for name in counts},
    )


def _evaluators_by_id(run: EvaluationRun, used: Iterable[RunEvaluator]) -> dict[int, RunEvaluator]:
    own = {each.version.evaluator_id: each for each in used if each.run_id == run.pk}
    for each in own.values():
        each.run = run  # Otherwise Django would fetch the run again.
    return own
