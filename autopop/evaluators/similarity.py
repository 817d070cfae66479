"""Scores for how near an answer is to a reference."""

from collections import Counter
from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from autopop import limits
from autopop.evaluators.base import CannotScore, Lane, Verdict
from autopop.evaluators.negatable import Negatable
from autopop.evaluators.words import CaseSensitive, counted, normal, words


class Similarity(Negatable):
    group = "Against a reference"
    lane = Lane.HEAVY

    threshold: float | None = Field(
        None,
        ge=0,
        le=1,
        title="Pass mark",
        description="The least score that passes. Empty gives only a score.",
    )

    @model_validator(mode="after")
    def _can_be_reversed(self) -> Self:
        if self.negate and self.threshold is None:
            raise ValueError("Set a pass mark, or there is no pass or fail to reverse.")
        return self

    def reversed(self, verdict: Verdict) -> Verdict:
        return replace(verdict, passed=not verdict.passed)

    def evaluate(self, output: str, expected: str) -> Verdict:
        if not expected.strip():
            raise CannotScore("The expected answer is empty, so there is nothing to compare with.")
        if max(len(output), len(expected)) > limits.MAX_COMPARED_CHARACTERS:
            raise CannotScore(
                f"A text is over {limits.MAX_COMPARED_CHARACTERS:,} characters "
                "(AUTOPOP_MAX_COMPARED_CHARACTERS). Compare a part of it."
            )
        score, reason = self.compare(output, expected)
        score = round(score, 12)  # so that equal texts reach a pass mark of 1
        passed = None if self.threshold is None else score >= self.threshold
        return Verdict(passed=passed, score=score, reason=reason)

    def compare(self, output: str, expected: str) -> tuple[float, str]:
        raise NotImplementedError


class FuzzyMatch(Similarity):
    """Scores from 0 to 1 how few characters must change to turn the output into the expected answer."""

    kind = "fuzzy_match"
    title = "Fuzzy match"

    case_sensitive: CaseSensitive = False

    def compare(self, output: str, expected: str) -> tuple[float, str]:
        from rapidfuzz.distance import Levenshtein

        a, b = (normal(text.strip(), case_sensitive=self.case_sensitive) for text in (output, expected))
        edits, size = Levenshtein.distance(a, b), max(len(a), len(b))
        return 1 - edits / size, f"{counted(edits, 'edit')} in {counted(size, 'character')}"


class TokenF1(Similarity):
    """Scores from 0 to 1 how many words the output shares with the expected answer, in any order."""

    kind = "token_f1"
    title = "Token F1"

    def compare(self, output: str, expected: str) -> tuple[float, str]:
        given, wanted = _words_of(output, expected)
        return _f1((Counter(given) & Counter(wanted)).total(), given, wanted, "in common")


class RougeL(Similarity):
    """Scores from 0 to 1 how many words the output shares with the expected answer, in the same order."""

    kind = "rouge_l"
    title = "ROUGE-L"

    def compare(self, output: str, expected: str) -> tuple[float, str]:
        from rapidfuzz.distance import LCSseq

        given, wanted = _words_of(output, expected)
        return _f1(LCSseq.similarity(given, wanted), given, wanted, "in the same order")


def _words_of(output: str, expected: str) -> tuple[list[str], list[str]]:
    if not (wanted := words(expected)):
        raise CannotScore("The expected answer has no words. Use Fuzzy match or Equals for symbols.")
    return words(output), wanted


def _f1(shared: int, given: list[str], wanted: list[str], how: str) -> tuple[float, str]:
    reason = f"{counted(shared, 'word')} {how}, of {len(given)} given and {len(wanted)} expected"
    return 2 * shared / (len(given) + len(wanted)), reason
