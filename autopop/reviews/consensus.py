"""Sets people's verdict on a row beside an evaluator's. Each row counts once, however many reviewed it."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any, TypeVar

from autopop.reviews.scales import LABEL, PASSED, SCORE, Opinion, Scale

T = TypeVar("T")

Pairs = dict[str, tuple[Any, Any]]  # people's and the evaluator's, by aspect


def consensus(opinions: Sequence[Opinion], scale: Scale) -> Opinion:
    """The verdict that most gave, with none for a tie, and their mean score."""
    if len(opinions) == 1:
        return Opinion(scale.passes(opinions[0]), *opinions[0][1:])
    scores = [each.score for each in opinions if each.score is not None]
    spellings = {each.label.casefold(): each.label for each in opinions}
    return Opinion(
        _most([passed for passed in map(scale.passes, opinions) if passed is not None]),
        fmean(scores) if scores else None,
        spellings.get(_most([each.label.casefold() for each in opinions if each.label]) or "", ""),
    )


def paired(people: Opinion, judge: Opinion, *, lower_is_better: bool = False) -> Pairs:
    pairs: Pairs = {}
    if people.label and judge.label:
        pairs[LABEL] = people.label.casefold(), judge.label.casefold()
    if people.passed is not None and judge.passed is not None:
        pairs[PASSED] = ("pass" if people.passed else "fail"), ("pass" if judge.passed else "fail")
    if judge.score is not None and people.score is not None:
        pairs[SCORE] = people.score, judge.score
    elif judge.score is not None and judge.passed is None and people.passed is not None:
        # A pass stands for the good end of the scale, so that agreement gives a positive correlation.
        pairs[SCORE] = float(people.passed != lower_is_better), judge.score
    return pairs


def agrees(pairs: Pairs) -> bool | None:
    """None where there are only scores, which are near or far rather than the same or not."""
    pair = pairs.get(LABEL) or pairs.get(PASSED)
    return pair[0] == pair[1] if pair else None


def _most(votes: list[T]) -> T | None:
    top = Counter(votes).most_common(2)
    return top[0][0] if len(top) == 1 or (top and top[0][1] > top[1][1]) else None
