"""Decides whether scores have dropped by more than chance explains, and whether they have recovered.

It looks for a change point: a split of the series at which "the rate changed here" fits the scores much
better than "the rate never changed". For example, 500 rows that pass at 90% followed by 60 that pass at 50%
are a drop from a baseline of 0.9. If the last 60 pass at 83%, that may be chance, and there is no drop.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import log
from typing import NamedTuple

DAY = 24 * 3600
HORIZON = 28 * DAY
LONGEST_DROP = 14 * DAY
NEWEST_ROWS = 500
MIN_BASELINE_ROWS = 100
MIN_DROP = 0.03  # of the scores' range
WINDOW_GROWTH = 1.5
# Every check is another chance of a false alarm, so the evidence that is needed grows with the week's rows.
# Above MAX_CHECKS, rows arrive faster than checks are made, so the number of checks stops growing.
# tests/helpers/score_simulation.py measures the effect.
BASE_EVIDENCE, MIN_CHECKS, MAX_CHECKS = 4.75, 200, 20_000


@dataclass
class Series:
    """Scores from 0 (worst) to 1 (best) in their conversations' order, in slices of one row or one hour."""

    times: list[float] = field(default_factory=list)  # when each slice starts
    # Running totals before each slice, and after the last.
    rows: list[int] = field(default_factory=lambda: [0])
    sums: list[float] = field(default_factory=lambda: [0.0])
    newest: Sequence[tuple[object, float]] = ()  # the conversation and score of the newest rows

    def add(self, time: float, rows: int, total: float) -> None:
        self.times.append(time)
        self.rows.append(self.rows[-1] + rows)
        self.sums.append(self.sums[-1] + total)

    def count(self, start: int, end: int = -1) -> int:
        return self.rows[end] - self.rows[start]

    def mean(self, start: int, end: int = -1) -> float:
        return (self.sums[end] - self.sums[start]) / (self.rows[end] - self.rows[start])

    def last(self, rows: float) -> int:
        """The slice that starts the shortest window of at least this many newest rows, or -1."""
        return bisect_right(self.rows, self.rows[-1] - rows) - 1

    def newest_rows(self, rows: int) -> int:
        """Like `last`, but with too few rows it is the first slice."""
        return max(self.last(rows), 0)

    def windows(self, rows: int, *, first: int) -> Iterator[int]:
        start = self.last(rows)
        while start >= first:
            yield start
            start = self.last((self.rows[-1] - self.rows[start]) * WINDOW_GROWTH)

    def is_live(self, now: float) -> bool:
        """Whether any conversation is from the last day. Scoring old ones must not raise an alert."""
        return bool(self.times) and self.times[-1] > now - DAY


class Drop(NamedTuple):
    start: int  # its first slice
    rows: int
    mean: float
    baseline: float


def find_drop(series: Series, *, now: float, min_rows: int, after: float = 0) -> Drop | None:
    """Find the newest rows that are most clearly worse than those before. `after` is the last drop's end."""
    if not series.is_live(now):
        return None
    first = max(
        bisect_left(series.times, max(after, now - LONGEST_DROP)),
        bisect_left(series.rows, series.rows[0] + MIN_BASELINE_ROWS),
    )
    starts = [each for each in series.windows(min_rows, first=first) if _drop_at(series, each) >= MIN_DROP]
    if not starts or not _is_significant(
        max(_log_likelihood_ratio(series, 0, each) for each in starts), series, now
    ):
        return None
    # The windows above grow in big steps. Now that there is a drop, try every slice to find its start.
    starts = [each for each in range(first, series.last(min_rows) + 1) if _drop_at(series, each) >= MIN_DROP]
    start = max(starts, key=lambda each: _log_likelihood_ratio(series, 0, each))
    drop = Drop(start, series.count(start), series.mean(start), series.mean(0, start))
    is_fading = series.mean(series.last(drop.rows / 2)) > (drop.mean + drop.baseline) / 2
    return None if is_fading or _has_risen(series, start, drop.baseline, now, min_rows) else drop


def has_recovered(series: Series, since: float, baseline: float, *, now: float, min_rows: int) -> bool:
    """Whether the rise is as significant as a drop must be, or has brought the mean since the drop back."""
    # The newest rows must be good themselves. The hour in which the drop began may hold many good rows from
    # before it, which could lift the mean on their own.
    if not series.times or series.mean(series.newest_rows(min_rows)) <= baseline - MIN_DROP:
        return False
    # This is the drop's first row, or the hourly slice that the row has since been merged into.
    onset = max(0, min(bisect_left(series.times, since), bisect_right(series.times, since) - 1))
    return series.mean(onset) > baseline - MIN_DROP / 2 or _has_risen(series, onset, baseline, now, min_rows)


def _has_risen(series: Series, onset: int, baseline: float, now: float, min_rows: int) -> bool:
    return any(
        series.mean(start) > max(baseline - MIN_DROP, series.mean(onset, start))
        and _is_significant(_log_likelihood_ratio(series, onset, start), series, now)
        for start in series.windows(min_rows, first=onset + 1)
    )


def _drop_at(series: Series, split: int) -> float:
    return series.mean(0, split) - series.mean(split)


def _log_likelihood_ratio(series: Series, first: int, split: int) -> float:
    """Compare a change of rate at `split` with no change.

    Scores are treated as passes and failures. Scores between 0 and 1 vary less, so for them it is cautious.
    """
    return (
        _log_likelihood(series, first, split)
        + _log_likelihood(series, split, -1)
        - _log_likelihood(series, first, -1)
    )


def _log_likelihood(series: Series, start: int, end: int) -> float:
    mean = series.mean(start, end)
    return series.count(start, end) * (mean * log(mean) + (1 - mean) * log(1 - mean)) if 0 < mean < 1 else 0


def _is_significant(evidence: float, series: Series, now: float) -> bool:
    this_week = series.count(bisect_left(series.times, now - 7 * DAY))
    needed = BASE_EVIDENCE + log(min(max(this_week, MIN_CHECKS), MAX_CHECKS))
    return evidence > needed and evidence > needed * _design_effect(series.newest)


def _design_effect(newest: Sequence[tuple[object, float]]) -> float:
    """How many rows are worth one independent row, since a conversation's turns tend to fail together."""
    if not newest:
        return 1
    mean = sum(score for _, score in newest) / len(newest)
    deviations: defaultdict[object, float] = defaultdict(float)
    for conversation, score in newest:
        deviations[conversation] += score - mean
    if_independent = sum((score - mean) ** 2 for _, score in newest)
    return sum(each**2 for each in deviations.values()) / if_independent if if_independent else 1
