"""An evaluator's tag rules as form controls."""

from contextlib import suppress
from typing import Any, NamedTuple

from django.http import QueryDict

from autopop.form_parts.lines import as_shown, line_numbers

OUTCOMES = {
    "failed": "If it fails",
    "passed": "If it passes",
    "error": "If it gives an error",
    "label": "If the label is",
    "score_below": "If the score is below",
    "score_above": "If the score is above",
}


class TagLine(NamedTuple):
    number: int
    when: str = "failed"
    value: str = ""
    tag: str = ""

    @property
    def rule(self) -> dict[str, Any]:
        value: str | float = self.value
        if self.when.startswith("score_"):
            with suppress(ValueError):  # saving refuses it, and says why
                value = float(value)
        return {"when": self.when, "value": value, "tag": self.tag}


def tag_lines(data: QueryDict | None, prefix: str, stored: list[dict[str, Any]]) -> list[TagLine]:
    """The last is always empty, for one more rule."""
    if data is None:
        lines = [
            TagLine(number, rule["when"], "" if rule["value"] is None else str(rule["value"]), rule["tag"])
            for number, rule in enumerate(stored)
        ]
    else:
        lines = [
            TagLine(n, *(as_shown(data.get(f"{prefix}.{n}.{part}", "")) for part in TagLine._fields[1:]))
            for n in line_numbers(data, prefix, "tag")
        ]
    if not lines or lines[-1].tag:
        lines.append(TagLine(lines[-1].number + 1 if lines else 0))
    return lines
