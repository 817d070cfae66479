"""The kinds of evaluator. Plain Python: nothing here knows of Django or the database."""

from autopop.evaluators.base import Check, Verdict
from autopop.evaluators.text import Contains, Length, Regex

KINDS: dict[str, type[Check]] = {check.kind: check for check in (Contains, Regex, Length)}

__all__ = ["KINDS", "Check", "Verdict"]
