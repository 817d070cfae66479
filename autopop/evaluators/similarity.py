"""Scores for how near an answer is to a reference. BLEU and chrF are sacrebleu's, divided by 100."""

from collections import Counter
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from autopop import limits
from autopop.evaluators.base import CannotScore, Lane, Negatable, Verdict
from autopop.evaluators.words import (
    KANA,
    SOUTHEAST_ASIAN,
    UNSPACED,
    CaseSensitive,
    counted,
    normalized,
    unicode_regex,
    words,
)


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

    def negated(self, verdict: Verdict) -> Verdict:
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
        score = round(score, 12)  # Equal texts must reach a pass mark of 1.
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

        a, b = (normalized(text.strip(), case_sensitive=self.case_sensitive) for text in (output, expected))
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


class _Sacrebleu(Similarity):
    case_sensitive: CaseSensitive = True
    normalize: bool = Field(
        False,
        title="Unify accents",
        description="Treat the ways to encode a letter such as é as one. sacrebleu itself does not.",
    )

    def _score(self, metric: Any, output: str, expected: str) -> float:
        if self.normalize:
            output, expected = normalized(output), normalized(expected)
        return float(metric.sentence_score(output, [expected]).score)


class Bleu(_Sacrebleu):
    """Scores from 0 to 1 how many runs of up to four words the output shares with the expected answer."""

    kind = "bleu"
    title = "BLEU"

    tokenizer: Literal["auto", "13a", "intl", "zh", "char", "none"] = Field(
        "auto",
        description="How sacrebleu splits words. Auto goes by the expected answer: zh for Chinese, "
        "char for Japanese, Thai and the like, and else 13a.",
    )

    def compare(self, output: str, expected: str) -> tuple[float, str]:
        from sacrebleu.metrics.bleu import BLEU
        from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

        name = _tokenizer_for(expected) if self.tokenizer == "auto" else self.tokenizer
        metric: Any = BLEU(lowercase=not self.case_sensitive, tokenize=name, effective_order=True)
        score = self._score(metric, output, expected)
        if name != "none":
            # Each of these caches would keep the last 65,536 texts in memory.
            metric.tokenizer.__call__.cache_clear()
            TokenizerRegexp.__call__.cache_clear()
        return score / 100, f"BLEU {score:.1f}, with the {name} tokenizer"


class Chrf(_Sacrebleu):
    """Scores from 0 to 1 how many runs of characters the output shares with the expected answer."""

    kind = "chrf"
    title = "chrF"

    word_order: int = Field(
        0, ge=0, le=4, title="Runs of words", description="Also count runs of this many words. 2 is chrF++."
    )

    def compare(self, output: str, expected: str) -> tuple[float, str]:
        from sacrebleu.metrics.chrf import CHRF

        metric = CHRF(word_order=self.word_order, lowercase=not self.case_sensitive)
        score = self._score(metric, output, expected)
        return score / 100, f"chrF{'+' * self.word_order} {score:.1f}"


def _tokenizer_for(text: str) -> str:
    letters = "".join(unicode_regex(UNSPACED).findall(text))
    if 2 * len(letters) <= len(words(text)):
        return "13a"
    return "char" if unicode_regex(f"[{KANA}{SOUTHEAST_ASIAN}]").search(letters) else "zh"
