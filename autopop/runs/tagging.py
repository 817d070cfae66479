"""Tags a row's session or turn by its results, so that failures can feed another rule.

`Session.rule_tags` records who set each tag, as in `{"rude": ["3/7/42"]}`. Each of those setters is a
config id, an evaluator id and a row id. A later result with the same setter replaces the earlier one's
tags. A turn's tags are kept in the same way on its first message (`traffic/turn_tags.py`).
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self, cast

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import JSONObject
from pydantic import BaseModel, Field, model_validator

from autopop.models import EvaluationResult, Message, Row, RowState, RunEvaluator, Source
from autopop.rules.selection import row_identity
from autopop.runs.scoring import ERROR, SCORED, NewResult
from autopop.traffic.chat import Identifier
from autopop.traffic.records import SessionRecord
from autopop.traffic.store import set_rule_tags


class TagRule(BaseModel, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True):
    when: Literal["passed", "failed", "error", "label", "score_below", "score_above"]
    value: str | float | None = None
    tag: Identifier
    scope: Literal["session", "turn"] = Field(
        "session", description="What gets the tag. A row that is a whole conversation tags its session."
    )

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

    def as_stored(self) -> dict[str, Any]:
        """A scope that was not given stays out, as it does in tag rules from release 0.1.0."""
        return self.model_dump(exclude={"scope"} - self.model_fields_set)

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
    message_id: int | None  # The first message of the turn whose tags change. None stands for the session.
    tags: set[str]  # These replace the tags that the row's previous result gave.
    outdated: list[str]  # The evaluator's setters whose turns have left the session. Their tags come off.


class _Place(NamedTuple):
    """A row's session and turn, with the `rule_tags` of each."""

    source_id: int
    session_id: int
    session_tags: dict[str, list[str]]
    is_turn: bool
    message_id: int | None  # None if the row is a whole session, or if its turn has left the session.
    turn_tags: dict[str, list[str]]


def prepare(evaluators: Sequence[tuple[RunEvaluator, list[NewResult]]]) -> list[TagChange]:
    """Work out the tags of each evaluator's results, and lock the sources whose sessions may change.

    This is a step of its own because a source's lock must be taken before a config's.
    """
    with_rules = [(list(map(TagRule.model_validate, each.tag_rules)), found) for each, found in evaluators]
    return _changes(with_rules, only_adds=False)


def apply(tag_changes: Sequence[TagChange], *, wakes_rules: bool = True) -> None:
    """Save the changes of those results that became their rows' latest."""
    by_source: dict[int, list[TagChange]] = defaultdict(list)
    for change in tag_changes:
        if change.result["is_latest"]:
            by_source[change.source_id].append(change)
    for source_id, changes in by_source.items():
        sessions: dict[int, dict[str, set[str]]] = defaultdict(dict)
        turns: dict[int, dict[str, set[str]]] = defaultdict(dict)
        for result, _, session_id, message_id, tags, outdated in changes:
            by_setter = turns[message_id] if message_id else sessions[session_id]
            by_setter |= {each: set() for each in outdated} | {_setter(result): tags}
        set_rule_tags(source_id=source_id, of_sessions=sessions, of_turns=turns, wakes_rules=wakes_rules)


@transaction.atomic
def tag_stored(rule: TagRule, results: QuerySet[EvaluationResult]) -> None:
    """Apply a new tag rule to a batch of stored results. That wakes no rule, so none takes history."""
    fields = ("row_id", "config_id", "evaluator_id", "status", "passed", "score", "label", "is_latest")
    apply(
        _changes([([rule], cast(list[NewResult], list(results.values(*fields))))], only_adds=True),
        wakes_rules=False,
    )


def _changes(
    with_rules: Sequence[tuple[list[TagRule], list[NewResult]]], *, only_adds: bool
) -> list[TagChange]:
    row_ids = {result["row_id"] for _, results in with_rules for result in results}
    if not (places := _places(row_ids, only_tagged=not any(rules for rules, _ in with_rules))):
        return []
    retired = _setters_on_retired_rows(
        {each.session_id: each.session_tags for each in places.values()}.values()
    )
    tag_changes = []
    for rules, results in with_rules:
        for result in results:
            if (place := places.get(result["row_id"])) is None:
                continue
            applying = [rule for rule in rules if rule.applies_to(result)]
            for_turn = {rule.tag for rule in applying if rule.scope == "turn" and place.is_turn}
            for_session = {rule.tag for rule in applying if rule.scope == "session" or not place.is_turn}
            targets: list[tuple[int | None, dict[str, list[str]], set[str]]] = [
                (None, place.session_tags, for_session)
            ]
            if place.message_id:
                targets.append((place.message_id, place.turn_tags, for_turn))
            for message_id, rule_tags, tags in targets:
                had = {tag for tag, setters in rule_tags.items() if _setter(result) in setters}
                # An error or a skip is not a verdict, so it removes no tag.
                if result["status"] == SCORED and not only_adds:
                    gone = {each for setters in rule_tags.values() for each in retired.intersection(setters)}
                    outdated = [each for each in gone if each.startswith(_setter_prefix(result))]
                else:
                    tags, outdated = tags | had, []
                if tags != had or outdated:
                    where = place.source_id, place.session_id, message_id
                    tag_changes.append(TagChange(result, *where, tags, outdated))
    Source.objects.filter(pk__among={each.source_id for each in tag_changes}).lock_all()
    return tag_changes


def _places(row_ids: Collection[int], *, only_tagged: bool) -> dict[int, _Place]:
    """By row id. Tag rules that have since been removed may have left tags, which `only_tagged` finds."""
    first = Message.objects.filter(
        session=OuterRef("session"), turn=OuterRef("turn"), starts_turn=True, retired=False
    )
    rows = Row.objects.filter(pk__among=row_ids, session__isnull=False)
    if only_tagged:
        rows = rows.filter(
            Q(session__rule_tags__isnull=False) | Exists(first.filter(rule_tags__isnull=False))
        )
    found = rows.values(
        *(
            "pk",
            "identity",
            "turn",
            "session",
            "session__source",
            "session__external_id",
            "session__rule_tags",
        ),
        first=Subquery(first.values(json=JSONObject(id="pk", digest="digest", rule_tags="rule_tags"))[:1]),
    )
    places = {}
    for row in found:
        source_id, message = row["session__source"], row["first"] or {}
        session = cast(SessionRecord, {"source_id": source_id, "external_id": row["session__external_id"]})
        # Another question may have taken the turn's place since the row was made.
        if message and row["identity"] != row_identity(session, row["turn"], message["digest"]):
            message = {}
        places[row["pk"]] = _Place(
            source_id,
            row["session"],
            row["session__rule_tags"] or {},
            is_turn=row["turn"] is not None,
            message_id=message.get("id"),
            turn_tags=message.get("rule_tags") or {},
        )
    return places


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
