"""Checks on the text of an answer."""

from functools import cached_property
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from autopop.evaluators.base import Input, Negatable, Verdict
from autopop.evaluators.user_regex import UserRegex
from autopop.evaluators.words import CaseSensitive, Phrase, normalized, quoted


class Equals(Negatable):
    """Passes when the output is the same as the expected answer, or as a fixed text."""

    kind = "equals"
    title = "Equals"

    text: str = Field(
        "", max_length=10_000, description="Leave it empty to compare with each row's expected answer."
    )
    case_sensitive: CaseSensitive = False
    trim: bool = Field(True, title="Ignore spaces at the ends", description="Line breaks count as spaces.")

    @cached_property
    def inputs(self) -> dict[str, Input]:
        return dict.fromkeys(["output"] if self.text else ["output", "expected"], Input(is_text=True))

    def evaluate(self, output: str, expected: str = "") -> Verdict:
        wanted = self.text or expected
        if self._plain(output) == self._plain(wanted):
            return Verdict(passed=True, reason=f"Equals {quoted(wanted)}")
        return Verdict(passed=False, reason=f"Expected {quoted(wanted)}, but got {quoted(output)}")

    def _plain(self, text: str) -> str:
        return normalized(text.strip() if self.trim else text, case_sensitive=self.case_sensitive)


class Contains(Negatable):
    """Passes when the output contains a piece of text, or any or all of several."""

    kind = "contains"
    title = "Contains"

    text: str = Field("", max_length=10_000, description="What to look for.")
    texts: list[Phrase] = Field([], max_length=200, title="More phrases", description="Also look for these.")
    match: Literal["any", "all"] = Field(
        "any", title="How many must appear", description="With several phrases: any one, or all of them."
    )
    case_sensitive: CaseSensitive = False

    @model_validator(mode="after")
    def _has_a_phrase(self) -> Self:
        if not self.text and not self.texts:
            raise ValueError("Give the text to look for, or a list of phrases.")
        return self

    @cached_property
    def _phrases(self) -> dict[str, str]:
        given = filter(None, [self.text, *self.texts])
        return {normalized(text, case_sensitive=self.case_sensitive): quoted(text) for text in given}

    def evaluate(self, output: str) -> Verdict:
        output = normalized(output, case_sensitive=self.case_sensitive)
        found: list[str] = []
        missing: list[str] = []
        for phrase, shown in self._phrases.items():
            (found if phrase in output else missing).append(shown)
        if found and (self.match == "any" or not missing):
            return Verdict(passed=True, reason=f"Contains {', '.join(found)}")
        return Verdict(passed=False, reason=f"Does not contain {', '.join(missing)}")


class StartsOrEndsWith(Negatable):
    """Passes when the output starts, or ends, with a piece of text. Spaces around the output are ignored."""

    kind = "starts_or_ends_with"
    title = "Starts or ends with"

    text: Phrase = Field(description="What to look for.")
    position: Literal["start", "end"] = Field("start", description="Which end of the output to look at.")
    case_sensitive: CaseSensitive = False

    def evaluate(self, output: str) -> Verdict:
        text = normalized(self.text, case_sensitive=self.case_sensitive)
        output = normalized(output, case_sensitive=self.case_sensitive)
        if self.position == "start":
            found = output.startswith(text) or output.lstrip().startswith(text)
        else:
            found = output.endswith(text) or output.rstrip().endswith(text)
        verb = f"{self.position.capitalize()}s" if found else f"Does not {self.position}"
        return Verdict(passed=found, reason=f"{verb} with {quoted(self.text)}")


class Regex(Negatable):
    """Passes when a regular expression matches somewhere in the output."""

    kind = "regex"
    title = "Regex"

    pattern: Phrase = Field(
        description=r"RE2 syntax. Start with (?i) to ignore case. \b, \w, \d and \s work in any script."
    )

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        UserRegex(pattern)
        return pattern

    @cached_property
    def _regex(self) -> UserRegex:
        return UserRegex(self.pattern)

    def evaluate(self, output: str) -> Verdict:
        # An accent may be a character of its own, while a pattern is typed with composed letters.
        for text in dict.fromkeys([output, normalized(output)]):
            if (match := self._regex.search(text)) is not None:
                return Verdict(passed=True, reason=f"Matched {quoted(match)}")
        return Verdict(passed=False, reason="No match")
