from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, Field

from autopop.evaluators.base import Check, Verdict


def _negate_last(schema: dict[str, Any]) -> None:
    schema["properties"]["negate"] = schema["properties"].pop("negate")


class Negatable(Check):
    """A check whose pass and fail can be swapped. An error stays an error."""

    model_config = ConfigDict(json_schema_extra=_negate_last)

    negate: bool = Field(
        False, title="Reverse the result", description="Pass what would fail, and the reverse."
    )

    def judge(self, values: Mapping[str, Any]) -> Verdict:
        verdict = super().judge(values)
        return self.reversed(verdict) if self.negate else verdict

    def reversed(self, verdict: Verdict) -> Verdict:
        return Verdict(passed=not verdict.passed, label=verdict.label, reason=verdict.reason)
