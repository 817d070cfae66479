"""Decides whether a figure's change between two runs is more than chance. It needs no database."""

from dataclasses import dataclass
from typing import Any, Literal

from autopop.analysis import stats

Direction = Literal["up", "down", "same", "unclear"]

# A row is broken or fixed if its share of passes moves by over two thirds. A smaller move shows it is flaky.
FAR = 0.6667
# The gate never puts a larger fall in a pass rate down to chance, however few rows there are.
COLLAPSE = 0.5


@dataclass(frozen=True)
class MetricChange:
    """The change in a pass rate or a mean, over the rows that have a value in both runs."""

    count: int
    before: float
    after: float
    change: float
    interval: stats.Interval | None  # paired, at 95%
    direction: Direction  # up or down only if the interval excludes zero and enough rows changed


def change_of(found: dict[str, Any], column: str, *, is_significant: bool) -> MetricChange:
    """The interval alone does not decide, because two rows that changed equally give one of no width."""
    count, before, after, change, deviation = (
        found[f"{column}_{name}"] or 0 for name in ("count", "before", "after", "change", "deviation")
    )
    interval = stats.mean_interval(mean=change, deviation=deviation, count=count)
    direction: Direction = "unclear" if change or deviation else "same"
    if is_significant and interval and interval.excludes_zero:
        direction = "up" if change > 0 else "down"
    return MetricChange(count, before, after, change, interval, direction)


def pass_rate_change(found: dict[str, Any]) -> MetricChange:
    """Tests the rows that rose against those that fell. Without trials that is the exact sign test.

    With trials, a fall from 3 passes to 0 must outweigh a rise from 2 to 3. So the rows' moves are counted in
    steps of one size, chosen so that they add up to the same sum and the same sum of squares.
    """
    moves, net = found["share_moves"], found["share_change"] * found["share_count"]
    step = found["share_squares"] / moves if moves else 1
    ups, downs = (round((moves + each) / 2 / step) for each in (net, -net))
    return change_of(found, "share", is_significant=stats.is_beyond_chance(ups, downs))


def is_clear_fall(rate: MetricChange) -> bool:
    return rate.direction == "down" or rate.change < -COLLAPSE
