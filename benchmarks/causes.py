"""Simulates traffic in 50 groups, to see how often a planted cause comes first, and how often one is made up.

The ranking is autopop's own. It is seeded, and needs no server.
"""

import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from autopop.analysis.cause_ranking import Finding, Group, Observation, rank
from benchmarks.figures import Figure

TRIALS = 400
GROUPS = 50
PLANTED = ("team", "0")


class Traffic(NamedTuple):
    """Two periods, in which each group passes 90% of its rows, unless a field says otherwise."""

    sessions: int = 40  # of a group in each period
    turns: int = 1  # A session's turns all pass or all fail.
    even_fall: float = 0
    spread: float = 0  # Each group's own pass rate is lower by up to this much, in both periods.
    planted: tuple[float, float] | None = None  # one group's pass rates, before and after
    growth: int = 1  # of that group's sessions
    has_before: bool = True  # If not, the question is where failures gather.
    is_score: bool = False  # Rows have a skewed latency, whose mean is in proportion to the failure rate.


CAUSES = {
    "one group falls from 90% to 50%": Traffic(planted=(0.9, 0.5)),
    "the same, in sessions of 4 turns": Traffic(planted=(0.9, 0.5), turns=4),
    "a group that passes 40% grows fivefold": Traffic(planted=(0.4, 0.4), growth=5),
    "with no change to explain, one group passes 50%": Traffic(planted=(0.5, 0.5), has_before=False),
    "one group's latency triples": Traffic(planted=(0.9, 0.7), is_score=True),
}
HARDER_CAUSES = {
    "90% to 50%, with 20 sessions a group": Traffic(planted=(0.9, 0.5), sessions=20),
    "90% to 70%": Traffic(planted=(0.9, 0.7)),
    "90% to 50%, among groups of 60% to 90%": Traffic(planted=(0.9, 0.5), spread=0.3),
}
NO_CAUSES = {
    "all fall from 90% to 75%": Traffic(even_fall=0.15),
    "the same, in sessions of 4 turns": Traffic(even_fall=0.15, turns=4),
    "groups of 60% to 90% all fall by 10 points": Traffic(even_fall=0.1, spread=0.3),
    "all fall by 5 points, and one was always bad": Traffic(even_fall=0.05, planted=(0.5, 0.45)),
    "every latency doubles": Traffic(even_fall=0.1, is_score=True),
    "nothing changes": Traffic(),
    "with no change to explain, all pass 90%": Traffic(has_before=False),
}


def measure(folder: Path) -> Iterator[Figure]:
    for name, traffic in CAUSES.items():
        yield Figure(f"Cause first: {name}", found_first(traffic, TRIALS), "%", at_least=95)
    for name, traffic in HARDER_CAUSES.items():
        yield Figure(f"Cause first: {name}", found_first(traffic, TRIALS), "%")
    for name, traffic in NO_CAUSES.items():
        yield Figure(f"Cause made up: {name}", found_any(traffic, TRIALS), "%", at_most=5)


def found_first(traffic: Traffic, trials: int) -> float:
    firsts = [found[0].group for seed in range(trials) if (found := simulate(traffic, seed))]
    return 100 * firsts.count(PLANTED) / trials


def found_any(traffic: Traffic, trials: int) -> float:
    return 100 * sum(bool(simulate(traffic, seed)) for seed in range(trials)) / trials


def simulate(traffic: Traffic, seed: int) -> list[Finding]:
    """Each session also has one of three models, which makes no difference."""
    chance = random.Random(seed)
    rows: list[Observation] = []
    groups: dict[Group, list[int]] = defaultdict(list)
    for number in range(GROUPS):
        usual = 0.9 - chance.random() * traffic.spread
        rates, growth = (usual, usual - traffic.even_fall), 1
        if number == 0 and traffic.planted:
            rates, growth = traffic.planted, traffic.growth
        for is_recent in (False, True) if traffic.has_before else (True,):
            rate = rates[is_recent]
            for _ in range(traffic.sessions * (growth if is_recent else 1)):
                if traffic.is_score:
                    badness = (1 - rate) * chance.lognormvariate(0, 0.7)
                else:
                    badness = chance.random() >= rate
                places = range(len(rows), len(rows) + traffic.turns)
                rows += [Observation(places[0], is_recent, badness)] * traffic.turns
                groups["team", str(number)] += places
                groups["model", chance.choice("abc")] += places
    return rank(rows, groups)
