"""Reads an evaluator's recent scores in a config: the newest rows one by one, and the rest by the hour."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from django.db.models import Sum

from autopop.alerts import falls
from autopop.models import EvaluationResult, ResultStatus, ScoreWatch

HOUR = timedelta(hours=1)


class Reading(NamedTuple):
    series: falls.Series
    is_pass_rate: bool
    low: float  # the scores that the series has as 0 and 1
    high: float
    row_ids: list[int]  # of each slice, or 0 for an hour

    def score(self, share: float) -> float:
        return self.low + share * (self.high - self.low)

    def share(self, score: float) -> float:
        return (score - self.low) / (self.high - self.low)

    def rows_from(self, start: int) -> dict[str, str]:
        """The search for the rows of this slice and later ones."""
        second = int(self.series.times[start])
        search = {"since": f"{datetime.fromtimestamp(second, UTC):%Y-%m-%dT%H:%M:%S}"}
        # The rows of one upload share a time, so only their ids tell where a window starts.
        if start and self.series.times[start - 1] >= second and (first := min(self.row_ids[start:])):
            search["from_row"] = str(first)
        return search

    def words(self, score: float) -> str:
        return f"{round(score * 100, 1):g}%" if self.is_pass_rate else f"{score:,.4g}"


def read(watch: ScoreWatch, *, now: datetime) -> Reading:
    """The caller locks the config, so that results and tallies agree."""
    since = now - timedelta(seconds=falls.HORIZON)
    since = _hour(max(since, watch.basis_since or since)) + HOUR
    until = _hour(now + timedelta(minutes=5)) + HOUR  # an app's clock may be a little ahead
    tallies = watch.config.tallies.filter(evaluator=watch.evaluator_id, hour__gte=since, hour__lt=until)
    totals = list(
        tallies.values_list("hour").annotate(*map(Sum, ("passed", "failed", "score_count", "score_sum")))
    )
    is_pass_rate = any(passed + failed for _, passed, failed, _, _ in totals)
    hours: dict[datetime, tuple[int, float]] = {
        hour: (passed + failed, passed) if is_pass_rate else (count, total)
        for hour, passed, failed, count, total in totals
    }

    rows = watch.config.dataset.rows.order_by("-pk").values_list("pk", "session", "occurred_at")
    # A row with no conversation stands for itself.
    places = {
        pk: (at, session or -pk) for pk, session, at in rows[: falls.NEWEST_ROWS] if since <= at < until
    }
    results = EvaluationResult.objects.filter(
        row_id__among=places,
        config_id__unindexed=watch.config_id,
        evaluator_id__unindexed=watch.evaluator_id,
        is_latest=True,
        status=ResultStatus.SCORED,
    )
    scores = results.values_list("row", "passed" if is_pass_rate else "score")
    newest = [(row, *places[row], float(score)) for row, score in sorted(scores) if score is not None]
    for _, at, _, score in newest:
        count, total = hours[_hour(at)]
        hours[_hour(at)] = count - 1, total - score

    slices = [(hour, 0, count, total) for hour, (count, total) in hours.items() if count > 0]
    slices = sorted(slices + [(at, row, 1, score) for row, at, _, score in newest])
    means = [0.0, 1.0] if is_pass_rate or not slices else [total / count for *_, count, total in slices]
    low, high = min(means), max(means)
    high = high if high > low else low + max(1, abs(low))
    reading = Reading(falls.Series(), is_pass_rate, low, high, [row for _, row, _, _ in slices])
    for at, _, count, total in slices:
        reading.series.add(at.timestamp(), count, count * reading.share(total / count))
    reading.series.newest = [(conversation, reading.share(score)) for *_, conversation, score in newest]
    return reading


def _hour(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)
