"""The verdicts that a person can give for an evaluator, and reading one from a cell."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError

from autopop.evaluators import Check
from autopop.evaluators.custom import MAX_LABEL_LENGTH, Http, Python
from autopop.evaluators.embeddings import EmbeddingSimilarity
from autopop.evaluators.judge import LlmJudge
from autopop.evaluators.numeric import Number
from autopop.evaluators.similarity import Similarity
from autopop.models import VerdictType

# Plain strings, because enum members are slow to look up.
PASSED, SCORE, LABEL = VerdictType.PASSED.value, VerdictType.SCORE.value, VerdictType.LABEL.value
LARGEST_SCORE = 1e15
_WORDS = dict.fromkeys(["true", "yes", "pass", "1", "1.0"], True)
_WORDS |= dict.fromkeys(["false", "no", "fail", "0", "0.0"], False)


class Opinion(NamedTuple):
    """A verdict by a person or an evaluator. Any of its three parts may be missing."""

    passed: bool | None = None
    score: float | None = None
    label: str = ""

    @property
    def is_given(self) -> bool:
        return self.passed is not None or self.score is not None or bool(self.label)


@dataclass(frozen=True)
class Scale:
    """The verdicts that one version of an evaluator can give, and which of them pass."""

    aspects: Sequence[str]  # the verdict types that the evaluator can give, the main one first
    labels: Sequence[str] = ()
    passing_labels: Sequence[str] = ()
    low: float = -LARGEST_SCORE
    high: float = LARGEST_SCORE
    threshold: float | None = None
    lower_is_better: bool = False
    is_reversed: bool = False  # a score passes below the threshold

    @classmethod
    def of(cls, check: Check) -> "Scale":
        if isinstance(check, Python | Http):
            return cls([PASSED, SCORE, LABEL])
        if isinstance(check, Number):
            return cls([PASSED, SCORE])
        if isinstance(check, LlmJudge) and check.output == "label":
            aspects = [LABEL, PASSED] if check.passing_labels else [LABEL]
            return cls(aspects, check.labels, check.passing_labels)
        if isinstance(check, LlmJudge) and check.output == "score":
            aspects = [SCORE] if check.threshold is None else [SCORE, PASSED]
            return cls(
                aspects,
                low=check.min_score,
                high=check.max_score,
                threshold=check.threshold,
                lower_is_better=check.lower_is_better,
            )
        if not isinstance(check, Similarity | EmbeddingSimilarity):
            return cls([PASSED])
        aspects = [SCORE] if check.threshold is None else [PASSED, SCORE]
        return cls(aspects, threshold=check.threshold, is_reversed=getattr(check, "negate", False))

    @property
    def is_bounded(self) -> bool:
        return self.high < LARGEST_SCORE

    @property
    def digits(self) -> list[int]:
        """The scores that can be typed with one key, on a scale such as 1 to 5."""
        is_short = self.low >= 0 and self.low + 1 < self.high <= 9
        return list(range(math.ceil(self.low), int(self.high) + 1)) if is_short else []

    def checked(self, opinion: Opinion) -> Opinion:
        if opinion.score is not None and not self.low <= opinion.score <= self.high:
            raise ValidationError({"score": f"Give a score from {self.low:g} to {self.high:g}."})
        label = opinion.label.strip()
        if len(label) > MAX_LABEL_LENGTH:
            raise ValidationError({"label": f"A label has at most {MAX_LABEL_LENGTH} characters."})
        if label and self.labels:
            label = next((known for known in self.labels if known.casefold() == label.casefold()), "")
            if not label:
                raise ValidationError({"label": f"Use one of: {', '.join(self.labels)}."})
        opinion = Opinion(opinion.passed, opinion.score, label)
        if not opinion.is_given:
            raise ValidationError({"passed": "Give a verdict: pass or fail, a score or a label."})
        if self.contradicts(opinion):
            by_label = opinion.label and self.passing_labels
            detail = f"The label “{opinion.label}”" if by_label else f"A score of {opinion.score:g}"
            implied, given = ("fail", "pass") if opinion.passed else ("pass", "fail")
            problem = f"{detail} is a {implied} for this evaluator, but the verdict is a {given}."
            raise ValidationError({"passed": f"{problem} Give one of them, or two that agree."})
        return opinion

    def amended(self, before: Opinion, changes: Mapping[str, Any]) -> Opinion:
        """Apply the changes. If they contradict the earlier verdict, they replace all of it."""
        opinion = before._replace(**changes)
        return Opinion(**changes) if changes and self.contradicts(opinion) else opinion

    def read(self, value: Any, aspect: str) -> Opinion | None:
        """Read a verdict from a cell, or give None if the cell does not clearly hold one."""
        if not isinstance(value, str | int | float):
            return None
        text = str(value).lower() if isinstance(value, bool) else str(value).strip()
        if aspect == PASSED:
            passed = _WORDS.get(text.lower())
            return None if passed is None else Opinion(passed)
        try:
            return self.checked(Opinion(score=float(text)) if aspect == SCORE else Opinion(label=text))
        except (ValueError, ValidationError):
            return None

    def passes(self, opinion: Opinion) -> bool | None:
        """The stated pass or fail, or else whether the evaluator would pass the same score or label."""
        return self._implied(opinion) if opinion.passed is None else opinion.passed

    def contradicts(self, opinion: Opinion) -> bool | None:
        """Whether its pass or fail goes against its own score or label. None if they cannot be compared."""
        implied = self._implied(opinion)
        if list(self.aspects) == [PASSED] and opinion.score in (0, 1):
            implied = bool(opinion.score)
        return None if implied is None or opinion.passed is None else implied != opinion.passed

    def _implied(self, opinion: Opinion) -> bool | None:
        if opinion.label and self.passing_labels:
            return opinion.label.casefold() in map(str.casefold, self.passing_labels)
        if opinion.score is not None and self.threshold is not None:
            if self.is_reversed:
                return opinion.score < self.threshold
            return (
                opinion.score <= self.threshold if self.lower_is_better else opinion.score >= self.threshold
            )
        return None


def contradicts_itself(opinion: Opinion, scales: Iterable[Scale]) -> bool:
    """Whether it does so under every version of the evaluator, and not just after a change of threshold."""
    return {scale.contradicts(opinion) for scale in scales} - {None} == {True}
