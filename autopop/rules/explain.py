"""Why a session, or each of its turns, is or is not in a rule's dataset."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import BooleanField, ExpressionWrapper

from autopop import filters, limits
from autopop.db import clock
from autopop.db.bulk import Record
from autopop.errors import describe
from autopop.models import Mode, PendingSession, RowState, Rule, Session, SkippedItem, SkippedItemState
from autopop.rules import cursor, selection, skipped_items, waiting
from autopop.rules.units import Unit, units_of
from autopop.teams import flags

SECONDS = 3.0


class Place(models.TextChoices):
    IN_ROW = "in_row", "In the dataset"
    DELETED = "deleted", "Deleted"
    NOT_READY = "not_ready", "Nothing to add yet"
    REPLAY = "replay", "From a replay"
    NO_MATCH = "no_match", "Does not match"
    SAMPLED_OUT = "sampled_out", "Sampled out"
    WAITING = "waiting", "Waiting"
    CAPPED = "capped", "Over the daily cap"
    HELD = "held", "Held back"
    DUPLICATE = "duplicate", "Duplicate"
    SKIPPED = "skipped", "Skipped"
    BEFORE_RULE = "before_rule", "From before the rule"
    PASSED_OVER = "passed_over", "Passed over earlier"
    MISSING = "missing", "Missing"


class Whereabouts(NamedTuple):
    place: Place
    reason: str
    until: datetime | None = None
    row_id: int | None = None  # its own row, or the one that it duplicates


@dataclass
class Explanation:
    turn: int | None
    matches: bool
    verdicts: list[tuple[filters.Condition, bool]]
    whereabouts: Whereabouts


@dataclass
class _Facts:
    rule: Rule
    session: Record
    pending: PendingSession | None
    is_flag_on: bool
    is_awaited: bool  # by a backfill
    filter_error: str = ""
    rows: dict[Any, Record] = field(default_factory=dict)
    skipped_items: dict[Unit, SkippedItem] = field(default_factory=dict)
    skipped: set[Unit] = field(default_factory=set)
    kept: set[Unit] = field(default_factory=set)  # by an edit, as matches of the filter before it


def explain(rule: Rule, session: Session) -> list[Explanation]:
    """One explanation in session mode, and one for each turn in message mode."""
    record = dict(Session.objects.values().get(pk=session.pk, source=rule.source_id))
    units = [u for u in units_of([record], mode=rule.mode) if u.message_id or rule.mode == Mode.SESSION]
    facts = _Facts(
        rule,
        record,
        pending=PendingSession.objects.filter(rule_id__unindexed=rule.pk, session=session).first(),
        is_flag_on=flags.is_on(flags.AUTO_POPULATE, rule.dataset.team_id),
        is_awaited=rule.backfills.filter(finished_at=None, waiting_ids__contains=[session.pk]).exists(),
        rows=selection.known_rows(rule, units),
        skipped_items=skipped_items.of(rule, units),
        skipped=waiting.skipped(rule, units),
    )
    record["first_filter_id"] = facts.pending and facts.pending.first_filter_id
    conditions = filters.parse(rule.filter)
    try:
        verdicts = _verdicts(rule, units, conditions)
        facts.kept = waiting.kept_matches(rule, units, seconds=SECONDS)
    except ValidationError as error:
        verdicts, facts.filter_error = {}, describe(error)
    explanations = []
    for unit in units:
        matches, *each = verdicts.get(unit.pk, [False])
        held = list(zip(conditions, each, strict=False))
        explanations.append(Explanation(unit.turn, matches, held, _whereabouts(unit, matches, facts)))
    if not explanations:
        reason = "The conversation has no user message yet."
        return [Explanation(None, False, [], Whereabouts(Place.NOT_READY, reason))]
    return explanations


def _verdicts(rule: Rule, units: list[Unit], conditions: list[filters.Condition]) -> dict[int, list[bool]]:
    """For each unit, whether the whole filter holds, and then whether each condition does."""
    if not conditions:
        return {unit.pk: [True] for unit in units}
    whole = filters.ConversationFilter(conditions, mode=rule.mode)
    tests = [ExpressionWrapper(test, BooleanField()) for test in (whole.test(), *whole.tests())]
    with clock.time_limit(SECONDS):
        found = selection.as_queryset(units, mode=rule.mode).values_list("pk", *tests)
        return {pk: list(held) for pk, *held in found}


def _whereabouts(unit: Unit, matches: bool, facts: _Facts) -> Whereabouts:
    rule, session = facts.rule, facts.session
    row = facts.rows.get(unit.identity)
    if row and row["state"] == RowState.CURRENT:
        how = "This rule added it." if row["rule_id"] == rule.pk else "It was added in another way."
        return Whereabouts(Place.IN_ROW, how, row_id=row["id"])
    if row and row["state"] == RowState.DELETED:
        return Whereabouts(Place.DELETED, "Someone deleted its row, so it will not be added again.")
    if selection.is_replayed(unit):
        reason = "The bot said this in answer to a replay, not to a user, so it can never become a row."
        return Whereabouts(Place.REPLAY, reason)
    if unit.is_open:
        reason = (
            "The agent is still at work. The rule waits for its answer or its root span, "
            f"or until no span has come for {limits.OPEN_TURN_SECONDS:,} seconds."
        )
        return Whereabouts(Place.WAITING, reason)
    if unit.identity is None:
        return Whereabouts(
            Place.NOT_READY, "It has no answer yet." if unit.turn else "It has no messages yet."
        )
    if facts.filter_error:
        return Whereabouts(Place.HELD, f"The rule's filter cannot be run. {facts.filter_error}")

    changed, omission = waiting.last_change(unit), facts.skipped_items.get(unit)
    unread_since = rule.caught_up_revision if cursor.is_ahead(rule, session) else changed
    is_unread = changed > (facts.pending.since_revision if facts.pending else unread_since)
    is_unread = is_unread and unit not in facts.skipped
    if is_unread and unit in facts.kept:
        wait = _wait(facts)
        return wait._replace(reason=f"It matched before the rule was edited. {wait.reason}")
    if not matches:
        return Whereabouts(Place.NO_MATCH, "The filter does not match it.")
    if not selection.is_sampled(rule, unit):
        return Whereabouts(Place.SAMPLED_OUT, f"It is outside the rule's {rule.sample_rate * 100:g}% sample.")
    if is_unread or (omission and omission.state == SkippedItemState.OUTDATED):
        return _wait(facts)
    if omission and omission.state == SkippedItemState.STANDING:
        if omission.duplicate_of_id:
            return Whereabouts(
                Place.DUPLICATE, "A row had just the same cells.", row_id=omission.duplicate_of_id
            )
        return Whereabouts(Place.SKIPPED, omission.reason)
    if facts.is_awaited:
        reason = "A backfill adds it once the conversation has ended or gone quiet."
        return Whereabouts(Place.WAITING, reason, until=cursor.quiet_at(rule, session))
    if changed <= rule.start_revision:
        return Whereabouts(
            Place.BEFORE_RULE, "It has not changed since the rule was made. A backfill adds it."
        )
    if changed <= rule.changed_revision:
        reason = "The rule had other settings then, or was told to skip ahead. A backfill adds it."
        return Whereabouts(Place.PASSED_OVER, reason)
    return Whereabouts(Place.MISSING, "The rule should have added it. A backfill does so now.")


def _wait(facts: _Facts) -> Whereabouts:
    rule = facts.rule
    if not rule.is_enabled:
        state = "was disabled by errors" if rule.is_disabled_by_errors else "is paused"
        return Whereabouts(Place.HELD, f"The rule {state}. It can catch up when it is resumed.")
    if not facts.is_flag_on:
        return Whereabouts(Place.HELD, "Rules are switched off for this team. They catch up afterwards.")
    if facts.pending and facts.pending.is_capped:
        reason = f"The rule has added its {rule.daily_cap} rows for today."
        return Whereabouts(Place.CAPPED, reason, until=facts.pending.due_at)
    if rule.retry_at:
        return Whereabouts(
            Place.WAITING, f"The rule failed, and will try again. {rule.last_error}", rule.retry_at
        )
    if (quiet_at := cursor.quiet_at(rule, facts.session)) > clock.now():
        reason = f"The conversation must end, or be quiet for {rule.quiet_seconds} seconds."
        return Whereabouts(Place.WAITING, reason, until=quiet_at)
    return Whereabouts(Place.WAITING, "The rule is about to read it.")
