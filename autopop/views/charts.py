"""What components/chart.html draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple


class Point(NamedTuple):
    time: datetime  # when its step begins
    values: Sequence[float | None]  # one for each series; None leaves a gap
    url: str = ""


@dataclass(frozen=True)
class Chart:
    id: str  # unique in the page
    title: str
    series: Sequence[str]
    points: Sequence[Point]  # oldest first
    step: timedelta
    kind: Literal["bars", "lines"] = "bars"
    is_percent: bool = False  # values are then shares, from 0 to 1
    is_money: bool = False  # values may then be far below 1

    @property
    def listed(self) -> list[Point]:
        """The points worth a line in the text alternative, newest first. A rate of 0 is; a count is not."""
        blank = {None} if self.is_percent else {None, 0}
        return [point for point in reversed(self.points) if set(point.values) - blank]

    @property
    def data(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "isPercent": self.is_percent,
            "isMoney": self.is_money,
            "step": self.step.total_seconds(),
            "series": list(self.series),
            "points": [[point.time.timestamp(), *point.values] for point in self.points],
            "urls": [point.url for point in self.points],
        }
