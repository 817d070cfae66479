"""Checks that a size or a number is within bounds, and a number as a score."""

import math
from typing import Self

from pydantic import Field, NonNegativeInt, model_validator

from autopop.evaluators.base import CannotScore, Check, Negatable, Verdict
from autopop.evaluators.custom import verdict_from
from autopop.evaluators.words import counted, quoted, words

_LEAST = "The least that passes. Leave it empty for no minimum."
_MOST = "The most that passes. Leave it empty for no maximum."


class _Range(Negatable):
    min: float | None = Field(None, description=_LEAST)
    max: float | None = Field(None, description=_MOST)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("The minimum is above the maximum, so nothing could pass.")
        return self

    def _within(self, number: float, shown: str) -> Verdict:
        if self.min is not None and number < self.min:
            return Verdict(passed=False, reason=f"{shown}, below the minimum of {self.min:.15g}")
        if self.max is not None and number > self.max:
            return Verdict(passed=False, reason=f"{shown}, above the maximum of {self.max:.15g}")
        return Verdict(passed=True, reason=shown)


class _Count(_Range):
    min: NonNegativeInt | None = Field(None, description=_LEAST)
    max: NonNegativeInt | None = Field(None, description=_MOST)


class Length(_Count):
    """Passes when the output's length in characters is within bounds."""

    kind = "length"
    title = "Length"

    def evaluate(self, output: str) -> Verdict:
        return self._within(len(output), counted(len(output), "character"))


class WordCount(_Count):
    """Passes when the number of words is within bounds. In Chinese, Japanese or Thai each letter counts."""

    kind = "word_count"
    title = "Word count"

    def evaluate(self, output: str) -> Verdict:
        count = len(words(output))
        return self._within(count, counted(count, "word"))


class NumberInRange(_Range):
    """Passes when a number, such as the latency or the tokens used, is within bounds."""

    kind = "number_in_range"
    title = "Number in range"

    def evaluate(self, value: str) -> Verdict:
        number = _number_in(value)
        return self._within(number, f"{number:.15g}")


class Number(Check):
    """Takes a number, such as the latency, the cost or the tokens used, as the score, to follow its mean."""

    kind = "number"
    title = "Number from a cell"

    def evaluate(self, value: str) -> Verdict:
        return verdict_from(_number_in(value))


def _number_in(value: str) -> float:
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise CannotScore(f"{quoted(value)} is not a number. Map “value” to a column of numbers.")
    return number
