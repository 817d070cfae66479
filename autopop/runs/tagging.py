"""Tags a row's session by its results, so that failures can feed another rule."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from autopop.bulk import Record
from autopop.models import Row, RowState
from autopop.runs.scoring import ERROR
from autopop.traffic.chat import Identifier
from autopop.traffic.store import add_tags


class TagRule(BaseModel, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True):
    when: Literal["passed", "failed", "error", "label", "score_below", "score_above"]
    value: str | float | None = None
    tag: Identifier

    @model_validator(mode="after")
    def _has_its_value(self) -> Self:
        if self.when == "label":
            if not isinstance(self.value, str) or not self.value:
                raise ValueError("Give the label to look for.")
        elif self.when.startswith("score_"):
            if not isinstance(self.value, float):
                raise ValueError("Give the score to compare with, as a number.")
        else:
            self.value = None
        return self

    def applies_to(self, result: Record) -> bool:
        match self.when:
            case "passed" | "failed":
                return result["passed"] is (self.when == "passed")
            case "error":
                return bool(result["status"] == ERROR)
            case "label":
                return bool(result["label"].casefold() == str(self.value).casefold())
        score = result["score"]
        return score is not None and bool(
            score < self.value if self.when == "score_below" else score > self.value
        )


def tag_sessions(evaluators: Sequence[tuple[list[dict[str, Any]], list[Record]]]) -> None:
    """Apply each evaluator's tag rules to its results, on rows that still stand as they were scored."""
    tags: dict[tuple[int, int], list[str]] = defaultdict(list)
    for rules, results in evaluators:
        for rule in map(TagRule.model_validate, rules):
            for result in filter(rule.applies_to, results):
                tags[result["row_id"], result["row_version_id"]].append(rule.tag)
    if not tags:
        return
    rows = Row.objects.filter(pk__among=[pk for pk, _ in tags], state=RowState.CURRENT, session__isnull=False)
    by_source: dict[int, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for pk, version, source_id, session in rows.values_list("pk", "version", "session__source", "session"):
        by_source[source_id][session].update(tags.get((pk, version), []))
    for source_id, sessions in sorted(by_source.items()):
        add_tags(source_id=source_id, tags=sessions)
