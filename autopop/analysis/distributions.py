"""How one evaluator's results in a run are spread."""

from dataclasses import dataclass
from typing import Literal

from django.db.models import Count, F, Func, IntegerField, Max, Min, Q, QuerySet, Value
from django.db.models.functions import Least

from autopop.analysis import reports
from autopop.models import EvaluationResult, ResultStatus, RunEvaluator

BINS = 10
MOST_LABELS = 10


@dataclass(frozen=True)
class Bar:
    name: str
    count: int


@dataclass(frozen=True)
class Distribution:
    kind: Literal["passes", "scores", "labels"]
    bars: list[Bar]


def distribution(frozen: RunEvaluator) -> reports.Query[Distribution]:
    """Over the scored results, which are only ever added to."""
    return reports.Query(
        compute,
        frozen.run.dataset,
        stamp=frozen.scored,
        results=frozen.scored,
        arguments={"frozen_id": frozen.pk},
    )


def compute(*, frozen_id: int) -> Distribution:
    frozen = RunEvaluator.objects.select_related("version").get(pk=frozen_id)
    results = EvaluationResult.objects.filter(
        run=frozen.run_id, evaluator=frozen.version.evaluator_id, status=ResultStatus.SCORED
    )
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
    return Distribution("passes", [Bar("Pass", frozen.passed), Bar("Fail", frozen.failed)])


def _labels(results: QuerySet[EvaluationResult], *, total: int) -> list[Bar]:
    counts = results.exclude(label="").values_list("label").annotate(count=Count("pk"))
    bars = [Bar(*each) for each in counts.order_by("-count", "label")[:MOST_LABELS]]
    others = total - sum(bar.count for bar in bars)
    return [*bars, Bar("(others)", others)] if len(bars) == MOST_LABELS and others > 0 else bars


def _histogram(results: QuerySet[EvaluationResult], *, low: float, high: float) -> list[Bar]:
    if low >= 0 and high <= 1:
        low, high = 0, 1
    scored = results.exclude(score=None)
    if low == high:
        return [Bar(f"{low:g}", scored.count())]
    edges = [low * ((BINS - step) / BINS) + high * (step / BINS) for step in range(BINS + 1)]
    place = Func(
        F("score"),
        Value(edges),
        template="width_bucket(%(expressions)s::float8[])",
        output_field=IntegerField(),
    )
    counts = dict(scored.annotate(bin=Least(place, BINS)).values_list("bin").annotate(Count("pk")))
    return [Bar(f"{edges[n - 1]:.4g} to {edges[n]:.4g}", counts.get(n, 0)) for n in range(1, BINS + 1)]
