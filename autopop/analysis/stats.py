"""Intervals and measures of agreement. Data comes as counts of values, and None means "not defined".

SciPy is too large to load into every process for these few, so it only checks them, in the tests.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from statistics import NormalDist
from typing import NamedTuple, TypeVar

H = TypeVar("H", bound=Hashable)

CONFIDENCE = 0.95
FEW_ROWS = 30  # Pages mark a figure from fewer rows than this as rough.
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


class Interval(NamedTuple):
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def rate_interval(passed: float, count: int) -> Interval | None:
    """The Wilson score interval, which is accurate for few rows and for rates near 0 or 1."""
    if not count:
        return None
    centre = (passed + Z**2 / 2) / (count + Z**2)
    margin = Z * math.sqrt(passed * (count - passed) / count + Z**2 / 4) / (count + Z**2)
    return Interval(centre - margin if passed else 0, centre + margin if passed < count else 1)


def mean_interval(*, mean: float, deviation: float, count: int) -> Interval | None:
    """Student's t interval. Given the mean and deviation of rows' changes, it is the paired interval."""
    if count < 2:
        return None
    margin = _t_quantile(count - 1) * deviation / math.sqrt(count)
    return Interval(mean - margin, mean + margin)


def sign_test(ups: int, downs: int) -> float:
    """The exact two-sided p-value, if each change is as likely to go up as down."""
    count, fewer = ups + downs, min(ups, downs)
    # The terms are summed as floats from the largest down, since exact binomials could take minutes.
    ways = math.lgamma(count + 1) - math.lgamma(fewer + 1) - math.lgamma(count - fewer + 1)
    term, tail = math.exp(ways - count * math.log(2)), 0.0
    for each in range(fewer, -1, -1):
        tail += term
        term *= each / (count - each + 1)
    return min(1.0, 2 * tail)


def is_beyond_chance(ups: int, downs: int) -> bool:
    """Whether the sign test is significant, which takes at least six changes."""
    return sign_test(ups, downs) < 1 - CONFIDENCE


def accuracy(pairs: Mapping[tuple[H, H], int]) -> float | None:
    total = sum(pairs.values())
    return sum(count for (one, other), count in pairs.items() if one == other) / total if total else None


def kappa(pairs: Mapping[tuple[H, H], int]) -> float | None:
    """Cohen's kappa. It is not defined if both sides only ever gave the same single verdict."""
    total, (ones, others) = sum(pairs.values()), _margins(pairs)
    agreed = sum(count for (one, other), count in pairs.items() if one == other)
    by_chance = sum(count * others[verdict] for verdict, count in ones.items())
    return (total * agreed - by_chance) / (total**2 - by_chance) if by_chance < total**2 else None


def pearson(pairs: Mapping[tuple[float, float], int]) -> float | None:
    ones, others = _margins(pairs)
    if len(ones) < 2 or len(others) < 2:
        return None
    x, y = _standardised(ones), _standardised(others)
    products = (count * x[one] * y[other] for (one, other), count in pairs.items() if count)
    return max(-1, min(1, math.fsum(products)))


def spearman(pairs: Mapping[tuple[float, float], int]) -> float | None:
    x, y = map(_ranks, _margins(pairs))
    return pearson({(x[one], y[other]): count for (one, other), count in pairs.items() if count})


def _margins(pairs: Mapping[tuple[H, H], int]) -> tuple[Counter[H], Counter[H]]:
    ones, others = Counter[H](), Counter[H]()
    for (one, other), count in pairs.items():
        ones[one] += count
        others[other] += count
    return +ones, +others


def _standardised(counts: Counter[float]) -> dict[float, float]:
    """Each value's distance from the mean, scaled so that all the squares add up to 1."""
    total, largest = counts.total(), max(map(abs, counts))  # scaled first, so that no square overflows
    mean = math.fsum(value / largest * count for value, count in counts.items()) / total
    spread = math.sqrt(math.fsum((value / largest - mean) ** 2 * count for value, count in counts.items()))
    return {value: (value / largest - mean) / (spread or 1) for value in counts}


def _ranks(counts: Counter[float]) -> dict[float, float]:
    """Ties share the mean of their ranks."""
    ranks, below = {}, 0
    for value in sorted(counts):
        ranks[value] = below + (counts[value] + 1) / 2
        below += counts[value]
    return ranks


def _t_quantile(df: int) -> float:
    if df > 200:
        # The Cornish-Fisher expansion, which from here on is right to eight places.
        z = Z
        terms = (
            (z**3 + z) / 4,
            (5 * z**5 + 16 * z**3 + 3 * z) / 96,
            (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        )
        return z + sum(term / df**power for power, term in enumerate(terms, 1))
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_coverage(angle, df) < CONFIDENCE else (low, angle)
    return math.sqrt(df) * math.tan(low)


def _t_coverage(angle: float, df: int) -> float:
    """The chance that |t| is under √df · tan(angle). For whole degrees of freedom it is a finite sum."""
    is_odd = df % 2
    term, series = math.cos(angle) ** is_odd, 0.0
    for power in range(is_odd, df - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    series *= math.sin(angle)
    return (angle + series) * 2 / math.pi if is_odd else series
