"""Simulates noisy runs, to see how often the gate fails a harmless change, and how often a harmful one.

The test of each pair of runs is autopop's own. It is seeded, and needs no server.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

from autopop.analysis import changes
from benchmarks.figures import Figure

PAIRS = 2000
SIZES = (10, 30, 100, 300)


def measure(folder: Path) -> Iterator[Figure]:
    for rows, trials in product(SIZES, (1, 3)):
        strict, noisy = simulate(rows, trials, harm=0)
        yield Figure(f"Gate, {rows} rows × {trials}: false alarms by default", strict, "%")
        yield Figure("  with allow_noise", noisy, "%", at_most=5)
        coins = simulate(rows, trials, harm=0, unsteady=1)[1]
        yield Figure("  with allow_noise, if every row is unsteady", coins, "%", at_most=5)
        for harm in (0.1, 0.2):
            strict, noisy = simulate(rows, trials, harm=harm)
            yield Figure(f"  {harm:.0%} of rows break: caught by default", strict, "%")
            yield Figure("    with allow_noise", noisy, "%")


def simulate(rows: int, trials: int, *, harm: float, unsteady: float = 0.2) -> tuple[float, float]:
    """The percentages of pairs of runs that fail by default, and with `allow_noise`.

    An unsteady row has its own chance of passing, from 0 to 1. The others always pass, but for the share
    `harm` of all rows, which always fail in the second run.
    """
    chance, outcomes = random.Random(f"{rows} {trials} {harm} {unsteady}"), []
    loose, harmed = round(rows * unsteady), round(rows * harm)

    def share(rate: float) -> float:
        return fmean(chance.random() < rate for _ in range(trials))

    for _ in range(PAIRS):
        shares = [(share(rate), share(rate)) for rate in (chance.random() for _ in range(loose))]
        outcomes.append(fails([*shares, *[(1, 0)] * harmed, *[(1, 1)] * (rows - loose - harmed)]))
    strict, noisy = (100 * fmean(each) for each in zip(*outcomes, strict=True))
    return strict, noisy


def fails(shares: Sequence[tuple[float, float]]) -> tuple[bool, bool]:
    """By default, and with `allow_noise`, given each row's share of passes before and after.

    It adds the rows up in place of the SQL. A test checks that the real gate gives the same verdicts.
    """
    moves = [after - before for before, after in shares]
    found = {
        "share_count": len(moves),
        "share_before": fmean(before for before, _ in shares),
        "share_after": fmean(after for _, after in shares),
        "share_change": fmean(moves),
        "share_deviation": stdev(moves),
        "share_moves": sum(map(abs, moves)),
        "share_squares": sum(move**2 for move in moves),
    }
    is_clear = changes.is_clear_fall(changes.pass_rate_change(found))
    return is_clear or min(moves) < -changes.FAR, is_clear
