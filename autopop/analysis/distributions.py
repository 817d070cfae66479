"""The distribution of one evaluator's results in a run: passes, a histogram of scores, or labels."""

from dataclasses import dataclass, replace
from typing import Literal

from django.db.models import Count, F, Func, IntegerField, Max, Min, Q, QuerySet, Value
from django.db.models.functions import Least

from autopop.analysis import reports, trials
from autopop.models import EvaluationResult, ResultStatus, RunEvaluator

BINS = 10
MAX_LABELS = 10


@dataclass(frozen=True)
class Bar:
    name: str
    count: int


@dataclass(frozen=True)
class Distribution:
    kind: Literal["passes", "scores", "labels"]
    bars: list[Bar]
    rows: trials.RowFigures | None = None  # Only an experiment has them.


def distribution(run_evaluator: RunEvaluator) -> reports.Query[Distribution]:
    """Only scored results count. A run never loses any, so their number serves as the stamp."""
    return reports.Query(
        compute,
        run_evaluator.run.dataset,
        stamp=run_evaluator.scored,
        results=run_evaluator.scored,
        arguments={"run_evaluator_id": run_evaluator.pk},
    )


def compute(*, run_evaluator_id: int) -> Distribution:
    run_evaluator = RunEvaluator.objects.select_related("version", "run").get(pk=run_evaluator_id)
    results = EvaluationResult.objects.filter(
        run=run_evaluator.run_id, evaluator=run_evaluator.version.evaluator_id, status=ResultStatus.SCORED
    )
    found = _of_results(results, run_evaluator)
    return replace(found, rows=trials.by_row(results)) if run_evaluator.run.is_experiment else found


def _of_results(results: QuerySet[EvaluationResult], run_evaluator: RunEvaluator) -> Distribution:
    mirrors_verdict = Q(passed=True, score=1) | Q(passed=False, score=0)
    found = results.aggregate(
        labelled=Count("pk", filter=~Q(label="")),
        graded=Count("score", filter=Q(passed=None) | ~mirrors_verdict),
        low=Min("score"),
        high=Max("score"),
    )
    if found["labelled"]:
        return Distribution("labels", _labels(results, total=found["labelled"]))
    if found["graded"]:
        return Distribution("scores", _histogram(results, low=found["low"], high=found["high"]))
    return Distribution("passes", [Bar("Pass", run_evaluator.passed), Bar("Fail", run_evaluator.failed)])


def _labels(results: QuerySet[EvaluationResult], *, total: int) -> list[Bar]:
    counts = results.exclude(label="").values_list("label").annotate(count=Count("pk"))
    bars = [Bar(*each) for each in counts.order_by("-count", "label")[:MAX_LABELS]]
    others = total - sum(bar.count for bar in bars)
    return [*bars, Bar("(others)", others)] if len(bars) == MAX_LABELS and others > 0 else bars


def _histogram(results: QuerySet[EvaluationResult], *, low: float, high: float) -> list[Bar]:
    if low >= 0 and high <= 1:
        low, high = 0, 1
    scored = results.exclude(score=None)
    if low == high:
        return [Bar(f"{low:g}", scored.count())]
    edges = [low * ((BINS - step) / BINS) + high * (step / BINS) for step in range(BINS + 1)]
    bin_number = Func(
        F("score"),
        Value(edges),
        template="width_bucket(%(expressions)s::float8[])",
        output_field=IntegerField(),
    )
    counts = dict(scored.annotate(bin=Least(bin_number, BINS)).values_list("bin").annotate(Count("pk")))
    return [Bar(f"{edges[n - 1]:.4g} to {edges[n]:.4g}", counts.get(n, 0)) for n in range(1, BINS + 1)]
