"""Checks on the text of an answer."""

from functools import cached_property
from typing import Any, Self

import re2
from pydantic import Field, NonNegativeInt, field_validator, model_validator

from autopop.evaluators.base import Check, Verdict


class Contains(Check):
    """Passes when the output contains a piece of text."""

    kind = "contains"
    title = "Contains"

    text: str = Field(min_length=1, max_length=10_000)  # each result quotes it
    case_sensitive: bool = False

    def evaluate(self, output: str) -> Verdict:
        found = self.text in output if self.case_sensitive else self.text.casefold() in output.casefold()
        return Verdict(passed=found, reason=f"{'Contains' if found else 'Does not contain'} “{self.text}”")


class Regex(Check):
    """Passes when a regular expression matches somewhere in the output."""

    kind = "regex"
    title = "Regex"

    pattern: str = Field(min_length=1, description="RE2 syntax. Start with (?i) to ignore case.")

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        compile_regex(pattern)
        return pattern

    @cached_property
    def _regex(self) -> Any:
        return compile_regex(self.pattern)

    def evaluate(self, output: str) -> Verdict:
        match = self._regex.search(output)
        return Verdict(passed=bool(match), reason=f"Matched “{match[0][:100]}”" if match else "No match")


class Length(Check):
    """Passes when the output's length in characters is within bounds."""

    kind = "length"
    title = "Length"

    min: NonNegativeInt | None = None
    max: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("The minimum is above the maximum, so nothing could pass.")
        return self

    def evaluate(self, output: str) -> Verdict:
        size = len(output)
        fits = size >= (self.min or 0) and (self.max is None or size <= self.max)
        return Verdict(passed=fits, reason=f"{size} characters")


def compile_regex(pattern: str) -> Any:
    """RE2 takes linear time whatever the pattern."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"This regex is not valid: {error.args[0].decode(errors='replace')}.") from None
