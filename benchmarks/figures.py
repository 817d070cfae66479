"""What a benchmark reports."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    def line(self) -> str:
        target = verdict = ""
        if self.at_least is not None:
            target, verdict = (
                f"≥ {_number(self.at_least)}",
                "met" if self.value >= self.at_least else "MISSED",
            )
        if self.at_most is not None:
            target, verdict = f"≤ {_number(self.at_most)}", "met" if self.value <= self.at_most else "MISSED"
        return f"| {self.name:<66} | {_number(self.value):>8} {self.unit:<10} | {target:<8} | {verdict:<6} |"


HEADER = (
    f"| {'Work':<66} | {'Measured':<19} | Target   |        |\n|{'-' * 68}|{'-' * 21}|{'-' * 10}|{'-' * 8}|"
)


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def p95(values: list[float]) -> float:
    return statistics.quantiles(values, n=20, method="inclusive")[-1]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
