"""The charts, pass rates and labels of a team's overview, by the time of each conversation."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Literal

from django.db.models import Sum

from autopop.analysis import trends
from autopop.analysis.labels import LabelShare
from autopop.db import clock, counters
from autopop.models import COUNT_FIELDS, ConfigEvaluator, HourlyRollup, Metric, Team

Period = Literal["day", "week", "month"]
PERIODS: dict[Period, tuple[trends.Granularity, int]] = {
    "day": ("hour", 24),
    "week": ("day", 7),
    "month": ("day", 30),
}


@dataclass(frozen=True)
class LabelScores:
    """One label's share of an evaluator's scored results."""

    steps: list[LabelShare]
    total: LabelShare
    before: LabelShare  # over the period before

    @property
    def change(self) -> float | None:
        return _points(self.total.share, self.before.share)


@dataclass(frozen=True)
class EvaluatorScores:
    """One evaluator's totals in one config."""

    use: ConfigEvaluator
    steps: list[HourlyRollup]
    total: HourlyRollup
    before: HourlyRollup  # over the period before
    has_outdated: bool  # some results of either period are from an earlier version or mapping
    labels: list[LabelScores]  # the commonest

    @property
    def change(self) -> float | None:
        return _points(self.total.pass_rate, self.before.pass_rate)

    @property
    def mean_change(self) -> float | None:
        mean, earlier = self.total.mean, self.before.mean
        # Rounded, so that an error in the sums' last digits is no change.
        return None if mean is None or earlier is None else round(mean - earlier, 9)

    @property
    def is_mean_worse(self) -> bool:
        change = self.mean_change or 0
        return change > 0 if self.use.lower_is_better else change < 0


@dataclass(frozen=True)
class Activity:
    by: trends.Granularity
    edges: list[datetime]  # of the steps, oldest first
    series: dict[str, list[int]]  # without evaluations, only `sessions` and `messages`
    scores: list[EvaluatorScores]  # the busiest first

    @property
    def starts(self) -> list[datetime]:
        return self.edges[:-1]

    @property
    def pass_rates(self) -> list[EvaluatorScores]:
        return [each for each in self.scores if each.total.pass_rate is not None]

    @property
    def means(self) -> list[EvaluatorScores]:
        """The evaluators that give scores, but no pass or fail."""
        return [each for each in self.scores if each.total.pass_rate is None and each.total.score_count]

    @property
    def labelled(self) -> list[EvaluatorScores]:
        return [each for each in self.scores if each.labels and each.total.scored]

    @property
    def totals(self) -> dict[str, int]:
        return {name: sum(amounts) for name, amounts in self.series.items()}


def activity(team: Team, *, period: Period, evaluations: bool, zone: tzinfo = UTC) -> Activity:
    by, count = PERIODS[period]
    this_hour = clock.now().replace(minute=0, second=0, microsecond=0)
    with_before = trends.period_edges(this_hour, by=by, zone=zone, count=2 * count)
    edges = with_before[count:]
    hours = [counters.hour_of(edge) for edge in edges]
    shown = [Metric.SESSIONS, Metric.MESSAGES, *([Metric.ROWS_ADDED] if evaluations else [])]
    series = {metric.value: [0] * count for metric in shown}
    for metric, hour, amount in counters.by_hour(team.pk, since=edges[0], until=edges[-1]):
        if metric in series:
            series[metric][bisect_right(hours, hour) - 1] += amount
    if not evaluations:
        return Activity(by, edges, series, [])
    rates = _scores(team, since=with_before[0], edges=edges)
    series["rows_scored"] = _rows_scored(rates, count=count)
    return Activity(by, edges, series, rates)


def _scores(team: Team, *, since: datetime, edges: list[datetime]) -> list[EvaluatorScores]:
    in_team = ConfigEvaluator.objects.filter(config__dataset__team=team, config__deleted_at=None)
    uses = list(in_team.with_versions().select_related("config__dataset__team").order_by("pk"))
    step = trends.period_number(edges)  # Step 0 is the period before.
    rollups = HourlyRollup.objects.filter(
        config_id__among={use.config_id for use in uses}, hour__gte=since, hour__lt=edges[-1]
    )
    sums = rollups.annotate(step=step).values_list("config", "evaluator", "step")
    found: dict[tuple[int, int], list[HourlyRollup]] = defaultdict(lambda: [HourlyRollup()] * len(edges))
    for config, evaluator, place, *counts in sums.annotate(*map(Sum, COUNT_FIELDS)):
        found[config, evaluator][place] = HourlyRollup(**dict(zip(COUNT_FIELDS, counts, strict=True)))
    digests = defaultdict(set)
    for config, evaluator, digest in (
        rollups.filter(scored__gt=0).values_list("config", "evaluator", "settings_digest").distinct()
    ):
        digests[config, evaluator].add(digest)
    series = trends.label_series(found, [since, *edges])
    rates = []
    for use in uses:
        before, *steps = found[use.config_id, use.evaluator_id]
        total = {name: sum(getattr(each, name) for each in steps) for name in COUNT_FIELDS}
        has_outdated = bool(digests[use.config_id, use.evaluator_id] - {use.settings_digest})
        labels = [
            LabelScores(
                shares, LabelShare.among(total["scored"], label, sum(s.count for s in shares)), earlier
            )
            for label, (earlier, *shares) in series[use.config_id, use.evaluator_id].items()
        ]
        labels.sort(key=lambda each: -each.total.count)
        rates.append(EvaluatorScores(use, steps, HourlyRollup(**total), before, has_outdated, labels))
    return sorted(rates, key=lambda rate: -rate.total.scored)


def _points(share: float | None, earlier: float | None) -> float | None:
    """The change since the period before, in percentage points."""
    return None if share is None or earlier is None else round(100 * (share - earlier), 1)


def _rows_scored(rates: list[EvaluatorScores], *, count: int) -> list[int]:
    """A dataset's evaluators score the same rows, so each dataset counts its busiest evaluator's rows."""
    by_dataset = defaultdict(list)
    for rate in rates:
        by_dataset[rate.use.config.dataset_id].append(rate.steps)
    return [
        sum(max(steps[place].scored for steps in evaluators) for evaluators in by_dataset.values())
        for place in range(count)
    ]
