"""Reads a verdict from what a user's own code or service returned."""

import reprlib
import sys
from typing import Any

from autopop.evaluators.base import CannotScore, Verdict
from autopop.text import jsontext

MAX_LABEL_LENGTH = 200
# Far enough below the largest float that sums of scores stay finite.
MAX_SCORE = sys.float_info.max**0.25

_FIELDS = ("passed", "score", "label", "reason")
_CURE = "Return true or false, a number, or an object with “passed”, “score” or “label”, and maybe “reason”."


def verdict_from(value: Any) -> Verdict:
    """A boolean is a pass or a fail, a number is a score, and a dict holds a result's fields."""
    match value:
        case bool():
            return Verdict(passed=value)
        case int() | float():
            return Verdict(score=_score(value))
        case dict():
            return _from_fields(value)
    raise CannotScore(f"The evaluator returned {_shown(value)}. {_CURE}")


def _from_fields(fields: dict[Any, Any]) -> Verdict:
    for name in fields:
        if name not in _FIELDS:
            raise CannotScore(f"The evaluator returned the unknown field {_shown(name)}. {_CURE}")
    passed, score = fields.get("passed"), fields.get("score")
    label, reason = _text(fields, "label"), _text(fields, "reason")
    if not isinstance(passed, bool | None):
        raise CannotScore(f"“passed” must be true or false, but it is {_shown(passed)}.")
    if len(label) > MAX_LABEL_LENGTH:
        raise CannotScore(f"“label” is over {MAX_LABEL_LENGTH} characters. Put long text in “reason”.")
    if passed is None and score is None and not label:
        raise CannotScore(f"The evaluator returned no verdict. {_CURE}")
    return Verdict(passed=passed, score=None if score is None else _score(score), label=label, reason=reason)


def _score(value: Any) -> float:
    if not isinstance(value, int | float) or not abs(value) < MAX_SCORE:
        raise CannotScore(f"A score must be a finite number below {MAX_SCORE:.0e}, not {_shown(value)}.")
    return float(value)


def _text(fields: dict[Any, Any], name: str) -> str:
    if not isinstance(text := fields.get(name), str | None):
        raise CannotScore(f"“{name}” must be text, but it is {_shown(text)}.")
    return jsontext.storable(text or "")


def _shown(value: Any) -> str:
    try:
        return "nothing" if value is None else jsontext.storable(reprlib.repr(value))
    except ValueError:  # Python refuses to write out an integer of thousands of digits
        return "a huge number"
