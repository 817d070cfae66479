"""Reads an evaluator's recent scores in a config: the newest rows one by one, and the rest by the hour."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from django.db.models import Sum

from autopop.alerts import drop_detection
from autopop.models import EvaluationResult, ResultStatus, ScoreMonitor

HOUR = timedelta(hours=1)


class RecentScores(NamedTuple):
    series: drop_detection.Series
    is_pass_rate: bool
    worst: float  # the scores that are 0 and 1 in the series
    best: float
    row_ids: list[int]  # for each slice, its row's id, or 0 if it is an hour
    is_capped: bool  # some scores were worse than `worst`, and count as that

    @property
    def lower_is_better(self) -> bool:
        return self.best < self.worst

    def denormalise(self, normalised: float) -> float:
        return self.worst + normalised * (self.best - self.worst)

    def normalise(self, score: float) -> float:
        return (score - self.worst) / (self.best - self.worst)

    def rows_from(self, start: int) -> dict[str, str]:
        """The parameters of a row search that lists the rows from this slice on."""
        second = int(self.series.times[start])
        search = {"since": f"{datetime.fromtimestamp(second, UTC):%Y-%m-%dT%H:%M:%S}"}
        # The rows of one upload share a time, so only their ids tell where a window starts.
        if start and self.series.times[start - 1] >= second and (first := min(self.row_ids[start:])):
            search["from_row"] = str(first)
        return search

    def format(self, score: float) -> str:
        if self.is_pass_rate:
            return f"{round(score * 100, 1):g}%"
        return f"{score:,.0f}" if 1000 <= abs(score) < 1e15 else f"{score:.4g}"


def read(monitor: ScoreMonitor, *, now: datetime, caps_outliers: bool) -> RecentScores:
    """The caller locks the config, so that results and rollups agree."""
    since = now - timedelta(seconds=drop_detection.HORIZON)
    since = _hour(max(since, monitor.comparable_since or since)) + HOUR
    until = _hour(now + timedelta(minutes=5)) + HOUR  # an app's clock may be a little ahead
    rollups = monitor.config.rollups.filter(evaluator=monitor.evaluator_id, hour__gte=since, hour__lt=until)
    totals = list(
        rollups.values_list("hour").annotate(*map(Sum, ("passed", "failed", "score_count", "score_sum")))
    )
    is_pass_rate = any(passed + failed for _, passed, failed, _, _ in totals)
    hours: dict[datetime, tuple[int, float]] = {
        hour: (passed + failed, passed) if is_pass_rate else (count, total)
        for hour, passed, failed, count, total in totals
    }

    rows = monitor.config.dataset.rows.order_by("-pk").values_list("pk", "session", "occurred_at")
    # A row with no session counts as a conversation of its own.
    newest_rows = {
        pk: (at, session or -pk)
        for pk, session, at in rows[: drop_detection.NEWEST_ROWS]
        if since <= at < until
    }
    results = EvaluationResult.objects.of_rows(
        newest_rows, config_id=monitor.config_id, evaluator_id=monitor.evaluator_id
    ).filter(is_latest=True, status=ResultStatus.SCORED)
    scores = results.values_list("row", "passed" if is_pass_rate else "score")
    newest = [(row, *newest_rows[row], float(score)) for row, score in sorted(scores) if score is not None]
    for _, at, _, score in newest:
        count, total = hours[_hour(at)]
        hours[_hour(at)] = count - 1, total - score

    slices = [(hour, 0, count, total) for hour, (count, total) in hours.items() if count > 0]
    slices = sorted(slices + [(at, row, 1, score) for row, at, _, score in newest])
    means = [0.0, 1.0] if is_pass_rate or not slices else [total / count for *_, count, total in slices]
    lower_is_better = not is_pass_rate and monitor.lower_is_better
    low, high = min(means), max(means)
    if lower_is_better and caps_outliers:
        high = min(high, _cap(means))
    high = high if high > low else low + max(1, abs(low))
    worst, best = (high, low) if lower_is_better else (low, high)
    row_ids = [row for _, row, _, _ in slices]
    recent = RecentScores(
        drop_detection.Series(), is_pass_rate, worst, best, row_ids, is_capped=max(means) > high
    )
    for at, _, count, total in slices:
        recent.series.add(at.timestamp(), count, count * max(recent.normalise(total / count), 0))
    recent.series.newest = [
        (conversation, max(recent.normalise(score), 0)) for *_, conversation, score in newest
    ]
    return recent


def _cap(scores: list[float]) -> float:
    """An upper bound for latencies and costs. Without one, a single timeout would hide any rise."""
    ordered, tail = sorted(scores), len(scores) // 20
    usual_low, usual_high = ordered[tail], ordered[-1 - tail]
    return usual_high + max(usual_high - usual_low, abs(usual_high)) if usual_high else ordered[-1]


def _hour(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)
