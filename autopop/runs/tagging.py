"""Tags a row's session by its results, so that failures can feed another rule.

`Session.rule_tags` records who set each tag, as in `{"rude": ["3/7/42"]}`. Each of those setters is a
config id, an evaluator id and a row id. A later result with the same setter replaces the earlier one's
tags.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, model_validator

from autopop.models import Row, RowState, RunEvaluator, Source
from autopop.runs.scoring import ERROR, SCORED, NewResult
from autopop.traffic.chat import Identifier
from autopop.traffic.store import set_rule_tags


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

    def applies_to(self, result: NewResult) -> bool:
        match self.when:
            case "passed" | "failed":
                return result["passed"] is (self.when == "passed")
            case "error":
                return result["status"] == ERROR
            case "label":
                return result["label"].casefold() == str(self.value).casefold()
        score = result["score"]
        if score is None or not isinstance(self.value, float):
            return False
        return score < self.value if self.when == "score_below" else score > self.value


class TagChange(NamedTuple):
    result: NewResult
    source_id: int
    session_id: int
    tags: set[str]  # These replace the tags that the row's previous result gave its session.
    outdated: list[str]  # The evaluator's setters whose turns have left the session. Their tags come off.


def prepare(evaluators: Sequence[tuple[RunEvaluator, list[NewResult]]]) -> list[TagChange]:
    """Work out the tags of each evaluator's results, and lock the sources whose sessions may change.

    This is a step of its own because a source's lock must be taken before a config's.
    """
    with_rules = [(list(map(TagRule.model_validate, each.tag_rules)), found) for each, found in evaluators]
    row_ids = {result["row_id"] for _, results in with_rules for result in results}
    rows = Row.objects.filter(pk__among=row_ids, session__isnull=False)
    if not any(rules for rules, _ in with_rules):
        # Tag rules that have since been removed may have left tags.
        rows = rows.filter(session__rule_tags__isnull=False)
    found = rows.values_list("pk", "session__source", "session", "session__rule_tags")
    sessions = {pk: (source_id, session_id, tags) for pk, source_id, session_id, tags in found}
    if not sessions:
        return []
    retired = _setters_on_retired_rows({pk: tags for _, pk, tags in sessions.values() if tags}.values())
    tag_changes = []
    for rules, results in with_rules:
        for result in results:
            if result["row_id"] not in sessions:
                continue
            source_id, session_id, rule_tags = sessions[result["row_id"]]
            rule_tags, setter = rule_tags or {}, _setter(result)
            had = {tag for tag, setters in rule_tags.items() if setter in setters}
            tags = {rule.tag for rule in rules if rule.applies_to(result)}
            # An error or a skip is not a verdict, so it removes no tag.
            if result["status"] == SCORED:
                gone = {each for setters in rule_tags.values() for each in retired.intersection(setters)}
                outdated = [each for each in gone if each.startswith(_setter_prefix(result))]
            else:
                tags, outdated = tags | had, []
            if tags != had or outdated:
                tag_changes.append(TagChange(result, source_id, session_id, tags, outdated))
    Source.objects.filter(pk__among={each.source_id for each in tag_changes}).lock_all()
    return tag_changes


def apply(tag_changes: Sequence[TagChange]) -> None:
    """Save the changes of those results that became their rows' latest."""
    by_source: dict[int, dict[int, dict[str, set[str]]]] = defaultdict(lambda: defaultdict(dict))
    for result, source_id, session_id, tags, outdated in tag_changes:
        if result["is_latest"]:
            by_source[source_id][session_id] |= {each: set() for each in outdated} | {_setter(result): tags}
    for source_id, sessions in by_source.items():
        set_rule_tags(source_id=source_id, tags=sessions)


def _setter(result: NewResult) -> str:
    return f"{_setter_prefix(result)}{result['row_id']}"


def _setter_prefix(result: NewResult) -> str:
    return f"{result['config_id']}/{result['evaluator_id']}/"


def _setters_on_retired_rows(rule_tags: Iterable[dict[str, list[str]]]) -> set[str]:
    """The setters whose turns have left their sessions, and so will never be scored again."""
    row_ids = {
        each: int(each.rpartition("/")[2]) for tags in rule_tags for by in tags.values() for each in by
    }
    rows = Row.objects.filter(pk__among=set(row_ids.values()), state=RowState.RETIRED)
    retired = set(rows.values_list("pk", flat=True)) if row_ids else set()
    return {setter for setter, pk in row_ids.items() if pk in retired}
