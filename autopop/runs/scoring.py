"""Scores one row with one evaluator. Nothing that a row holds can make this raise."""

from collections.abc import Mapping
from typing import Any

from autopop import mapping
from autopop.bulk import Record
from autopop.evaluators import Check, Verdict
from autopop.models import ResultStatus

MAX_REASON_LENGTH = 4000

# Plain strings: enum members are slow to look up, and this runs for every score.
SCORED, ERROR, SKIPPED = ResultStatus.SCORED.value, ResultStatus.ERROR.value, ResultStatus.SKIPPED.value


def score(check: Check, column_mapping: Mapping[str, str], cells: Mapping[str, Any]) -> Record:
    values = {}
    for name, wanted in check.inputs.items():
        path = column_mapping.get(name)
        if path and (value := mapping.resolve(path, cells)) is not None:
            values[name] = value
        elif wanted.is_required:
            cause = f"the row has nothing at “{path}”" if path else "it is not mapped to a column"
            return _outcome(SKIPPED, Verdict(reason=f"The input “{name}” is missing: {cause}."))
    try:
        return _outcome(SCORED, check.judge(values))
    except Exception as error:
        return _outcome(ERROR, Verdict(reason=f"{type(error).__name__}: {error}"))


def _outcome(status: str, verdict: Verdict) -> Record:
    return {
        "status": status,
        "score": verdict.score,
        "passed": verdict.passed,
        "label": verdict.label,
        "reason": verdict.reason[:MAX_REASON_LENGTH],
    }
