"""Explains why a session, or each of its turns, is or is not in a rule's dataset."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import BooleanField, ExpressionWrapper

from autopop import filters, limits
from autopop.db import clock
from autopop.errors import describe
from autopop.models import Mode, PendingSession, RowState, Rule, Session, SkippedItem, SkippedItemState
from autopop.rules import cursor, selection, skipped_items, waiting
from autopop.rules.cursor import SessionToRead
from autopop.rules.selection import TrafficItem, load_items
from autopop.teams import flags

SECONDS = 3.0


class ItemState(models.TextChoices):
    """What became of a session or turn. The REST API shows this as `place`."""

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


class ItemStatus(NamedTuple):
    state: ItemState
    reason: str
    until: datetime | None = None
    row_id: int | None = None  # The item's own row, or the row that it duplicates.


@dataclass
class Explanation:
    turn: int | None
    matches: bool
    verdicts: list[tuple[filters.Condition, bool]]
    status: ItemStatus


@dataclass
class _Facts:
    rule: Rule
    session: SessionToRead
    pending: PendingSession | None
    is_flag_on: bool
    is_awaited_by_backfill: bool
    filter_error: str = ""
    rows: dict[UUID | None, dict[str, Any]] = field(default_factory=dict)
    skipped_items: dict[TrafficItem, SkippedItem] = field(default_factory=dict)
    passed_over: set[TrafficItem] = field(default_factory=set)
    kept: set[TrafficItem] = field(default_factory=set)  # These match a former filter.


def explain(rule: Rule, session: Session) -> list[Explanation]:
    """Return one explanation in session mode, and one for each turn in message mode."""
    [record], _ = cursor.load_batch(Session.objects.filter(pk=session.pk))
    items = [u for u in load_items([record], mode=rule.mode) if u.message_id or rule.mode == Mode.SESSION]
    facts = _Facts(
        rule,
        record,
        pending=PendingSession.objects.of_sessions(rule, [session.pk]).first(),
        is_flag_on=flags.is_on(flags.AUTO_POPULATE, rule.dataset.team_id),
        is_awaited_by_backfill=rule.backfills.filter(
            finished_at=None, waiting_ids__contains=[session.pk]
        ).exists(),
        rows=selection.known_rows(rule, items),
        skipped_items=skipped_items.of(rule, items),
        passed_over=waiting.passed_over(rule, items),
    )
    record["first_filter_id"] = facts.pending.first_filter_id if facts.pending else None
    conditions = filters.parse(rule.filter)
    try:
        verdicts = _verdicts(rule, items, conditions)
        facts.kept = waiting.kept_matches(rule, items, seconds=SECONDS)
    except ValidationError as error:
        verdicts, facts.filter_error = {}, describe(error)
    explanations = []
    for item in items:
        matches, *each = verdicts.get(item.pk, [False])
        results = list(zip(conditions, each, strict=False))
        explanations.append(Explanation(item.turn, matches, results, _status(item, matches, facts)))
    if not explanations:
        reason = "The conversation has no user message yet."
        return [Explanation(None, False, [], ItemStatus(ItemState.NOT_READY, reason))]
    return explanations


def _verdicts(
    rule: Rule, items: list[TrafficItem], conditions: list[filters.Condition]
) -> dict[int, list[bool]]:
    """Return for each item whether the whole filter holds, and then whether each condition does."""
    if not conditions:
        return {item.pk: [True] for item in items}
    whole = filters.ConversationFilter(conditions, mode=rule.mode)
    tests = [ExpressionWrapper(test, BooleanField()) for test in (whole.test(), *whole.tests())]
    with clock.time_limit(SECONDS):
        found = selection.as_queryset(items, mode=rule.mode).values_list("pk", *tests)
        return {pk: list(results) for pk, *results in found}


def _status(item: TrafficItem, matches: bool, facts: _Facts) -> ItemStatus:
    rule, session = facts.rule, facts.session
    row = facts.rows.get(item.identity)
    if row and row["state"] == RowState.CURRENT:
        how = "This rule added it." if row["rule_id"] == rule.pk else "It was added in another way."
        return ItemStatus(ItemState.IN_ROW, how, row_id=row["id"])
    if row and row["state"] == RowState.DELETED:
        return ItemStatus(ItemState.DELETED, "Someone deleted its row, so it will not be added again.")
    if selection.is_replayed(item):
        reason = "The bot said this in answer to a replay, not to a user, so it can never become a row."
        return ItemStatus(ItemState.REPLAY, reason)
    if item.is_open:
        reason = (
            "The agent is still at work. The rule waits for its answer or its root span, "
            f"or until no span has come for {limits.OPEN_TURN_SECONDS:,} seconds."
        )
        return ItemStatus(ItemState.WAITING, reason)
    if item.identity is None:
        return ItemStatus(
            ItemState.NOT_READY, "It has no answer yet." if item.turn else "It has no messages yet."
        )
    if facts.filter_error:
        return ItemStatus(ItemState.HELD, f"The rule's filter cannot be run. {facts.filter_error}")

    changed, skip = waiting.last_change(item), facts.skipped_items.get(item)
    unread_since = rule.caught_up_revision if cursor.is_unread(rule, session) else changed
    is_unread = changed > (facts.pending.since_revision if facts.pending else unread_since)
    is_unread = is_unread and item not in facts.passed_over
    if is_unread and item in facts.kept:
        wait = _waiting_status(facts)
        return wait._replace(reason=f"It matched before the rule was edited. {wait.reason}")
    if not matches:
        return ItemStatus(ItemState.NO_MATCH, "The filter does not match it.")
    if not selection.is_sampled(rule, item):
        return ItemStatus(
            ItemState.SAMPLED_OUT, f"It is outside the rule's {rule.sample_rate * 100:g}% sample."
        )
    if is_unread or (skip and skip.state == SkippedItemState.OUTDATED):
        return _waiting_status(facts)
    if skip and skip.state == SkippedItemState.CURRENT:
        if skip.duplicate_of_id:
            return ItemStatus(
                ItemState.DUPLICATE, "A row had just the same cells.", row_id=skip.duplicate_of_id
            )
        return ItemStatus(ItemState.SKIPPED, skip.reason)
    if facts.is_awaited_by_backfill:
        reason = "A backfill adds it once the conversation has ended or gone quiet."
        return ItemStatus(ItemState.WAITING, reason, until=cursor.quiet_at(rule, session))
    if changed <= rule.start_revision:
        return ItemStatus(
            ItemState.BEFORE_RULE, "It has not changed since the rule was made. A backfill adds it."
        )
    if changed <= rule.changed_revision:
        reason = "The rule had other settings then, or was told to skip ahead. A backfill adds it."
        return ItemStatus(ItemState.PASSED_OVER, reason)
    return ItemStatus(ItemState.MISSING, "The rule should have added it. A backfill does so now.")


def _waiting_status(facts: _Facts) -> ItemStatus:
    rule = facts.rule
    if not rule.is_enabled:
        state = "was disabled by errors" if rule.is_disabled_by_errors else "is paused"
        return ItemStatus(ItemState.HELD, f"The rule {state}. It can catch up when it is resumed.")
    if not facts.is_flag_on:
        return ItemStatus(ItemState.HELD, "Rules are switched off for this team. They catch up afterwards.")
    if facts.pending and facts.pending.is_capped:
        reason = f"The rule has added its {rule.daily_cap} rows for today."
        return ItemStatus(ItemState.CAPPED, reason, until=facts.pending.due_at)
    if rule.retry_at:
        return ItemStatus(
            ItemState.WAITING, f"The rule failed, and will try again. {rule.last_error}", rule.retry_at
        )
    if (quiet_at := cursor.quiet_at(rule, facts.session)) > clock.now():
        reason = f"The conversation must end, or be quiet for {rule.quiet_seconds} seconds."
        return ItemStatus(ItemState.WAITING, reason, until=quiet_at)
    return ItemStatus(ItemState.WAITING, "The rule is about to read it.")
