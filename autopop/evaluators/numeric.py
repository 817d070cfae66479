"""Checks on sizes and numbers: within bounds, taken as the score, or equal to an expected answer's."""

import math
import re
from collections import deque
from collections.abc import Mapping
from decimal import MAX_EMAX, Context, Decimal
from functools import cached_property
from typing import Any, Self

from pydantic import Field, NonNegativeInt, model_validator

from autopop.evaluators.base import CannotScore, Check, Negatable, Verdict
from autopop.evaluators.custom import verdict_from
from autopop.evaluators.words import counted, quoted, words

_LEAST = "The least that passes. Leave it empty for no minimum."
_MOST = "The most that passes. Leave it empty for no maximum."
_ANSWER_MARK = re.compile(
    r"\\boxed\{|^####(?= ?[-$]?[\d.,]+ *$)|^A:|\banswer(?: is\b|\**:)|答案[是为:]|答え[は:]|\bответ:",
    re.IGNORECASE | re.MULTILINE,
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
# Other ways to write a sign or a separator. `\d` and Decimal already know the digits of every script.
_SIGNS = str.maketrans("−－．／：٫٬\u00a0\u202f\u2009", "--./:._" + "_" * 3)
_NUMBER = r"""
    (?P<minus>(?<![A-Za-z\d)%-])-[$€£¥₹]?)?
    (?P<digits>
        (?:\d{1,3}(?:(?:GROUP\d\d){0,9}(?:GROUP\d{3}){1,30})(?!\d) | \d++)(?:POINT\d++)?
        | (?<![\w.,])POINT\d++
    )
    (?P<exponent>[eE][-+]?\d{1,3}(?!\d))?
    (?:/(?P<divisor>\d++))?
"""
_ANY_SIZE = Context(Emax=MAX_EMAX)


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


class NumericMatch(Negatable):
    """Passes when the output's final number equals the expected one, however each is written."""

    kind = "numeric_match"
    title = "Numeric answer match"

    tolerance: float = Field(0, ge=0, description="How far apart the numbers may be, such as 0.01.")
    decimal_comma: bool = Field(
        False, title="Decimal comma", description="Read 1.234,5 and 1 234,5 as 1234.5, as in much of Europe."
    )

    @cached_property
    def _number(self) -> re.Pattern[str]:
        group, point = (r"[._\ ]", ",") if self.decimal_comma else ("[,_]", r"\.")
        return re.compile(_NUMBER.replace("GROUP", group).replace("POINT", point), re.VERBOSE)

    def run(self, values: Mapping[str, Any]) -> Verdict:
        # A cell that holds a JSON number has a decimal point, even if the texts use a comma.
        if self.decimal_comma:
            values = {k: str(v).replace(".", ",") if isinstance(v, float) else v for k, v in values.items()}
        return super().run(values)

    def evaluate(self, output: str, expected: str) -> Verdict:
        if (wanted := self._final_number(expected)) is None:
            raise CannotScore(f"The expected answer has no number: {quoted(expected)}.")
        if (given := self._final_number(output)) is None:
            return Verdict(passed=False, reason=f"Expected {_shown(wanted)}, but the output has no number")
        if _ANY_SIZE.subtract(given, wanted).copy_abs() <= Decimal(str(self.tolerance)):
            return Verdict(passed=True, reason=f"{_shown(given)} matches {_shown(wanted)}")
        return Verdict(passed=False, reason=f"Expected {_shown(wanted)}, but got {_shown(given)}")

    def _final_number(self, text: str) -> Decimal | None:
        """The first number after the last mark such as “Answer:”, or else the last number of all.

        For "3 times 400. Answer: $1,200, due in 30 days" that is 1200.
        """
        text = _LATEX_FRACTION.sub(r"\1/\2", text.translate(_SIGNS).replace("{,}", ","))
        mark = _last(_ANSWER_MARK, text)
        found = (mark and self._number.search(text, mark.end())) or _last(self._number, text)
        if not found:
            return None
        whole, _, part = found["digits"].partition("," if self.decimal_comma else ".")
        sign, whole = "-" if found["minus"] else "", re.sub(r"\D", "", whole)
        number = Decimal(f"{sign}{whole}.{part}{found['exponent'] or ''}")
        divisor = Decimal(found["divisor"] or 0)
        return _ANY_SIZE.divide(number, divisor) if divisor else number


def _last(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    return next(iter(deque(pattern.finditer(text), maxlen=1)), None)


def _shown(number: Decimal) -> str:
    return text if len(text := f"{number:f}") <= 40 else f"{number:.10g}"
