"""The verdicts that a person can give for an evaluator, and reading one from a cell."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError

from autopop.evaluators import Check
from autopop.evaluators.endpoints import Http
from autopop.evaluators.judge import LlmJudge
from autopop.evaluators.python import Python
from autopop.evaluators.returned import MAX_LABEL_LENGTH
from autopop.models import Aspect

# Plain strings, because enum members are slow to look up.
PASSED, SCORE, LABEL = Aspect.PASSED.value, Aspect.SCORE.value, Aspect.LABEL.value
LARGEST_SCORE = 1e15
_WORDS = dict.fromkeys(["true", "yes", "pass", "1", "1.0"], True)
_WORDS |= dict.fromkeys(["false", "no", "fail", "0", "0.0"], False)


class Opinion(NamedTuple):
    passed: bool | None = None
    score: float | None = None
    label: str = ""

    @property
    def is_given(self) -> bool:
        return self.passed is not None or self.score is not None or bool(self.label)


@dataclass(frozen=True)
class Scale:
    aspects: Sequence[str]  # those that the evaluator can give, the main one first
    labels: Sequence[str] = ()
    passing_labels: Sequence[str] = ()
    low: float = -LARGEST_SCORE
    high: float = LARGEST_SCORE
    threshold: float | None = None

    @classmethod
    def of(cls, check: Check) -> "Scale":
        if isinstance(check, Python | Http):
            return cls([PASSED, SCORE, LABEL])
        if isinstance(check, LlmJudge) and check.output == "label":
            return cls(
                [LABEL, PASSED] if check.passing_labels else [LABEL], check.labels, check.passing_labels
            )
        if isinstance(check, LlmJudge) and check.output == "score":
            aspects = [SCORE] if check.threshold is None else [SCORE, PASSED]
            return cls(aspects, low=check.min_score, high=check.max_score, threshold=check.threshold)
        if isinstance(check, LlmJudge) or getattr(check, "negate", False) or not hasattr(check, "threshold"):
            return cls([PASSED])
        return cls([SCORE] if check.threshold is None else [PASSED, SCORE], threshold=check.threshold)

    @property
    def is_bounded(self) -> bool:
        return self.high < LARGEST_SCORE

    @property
    def digits(self) -> list[int]:
        """The scores that one key can give, on a scale such as 1 to 5."""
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
        return opinion

    def read(self, value: Any, aspect: str) -> Opinion | None:
        """None for a cell that does not plainly say it."""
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
        """A person's score or label passes where the evaluator's own would."""
        if opinion.passed is None and opinion.label and self.passing_labels:
            return opinion.label.casefold() in map(str.casefold, self.passing_labels)
        if opinion.passed is None and opinion.score is not None and self.threshold is not None:
            return opinion.score >= self.threshold
        return opinion.passed
