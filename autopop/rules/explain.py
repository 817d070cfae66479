"""Explains why a session, or each of its turns, is or is not in a rule's dataset."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models import BooleanField, ExpressionWrapper

from autopop import filters, limits
from autopop.datasets import facets
from autopop.db import clock
from autopop.errors import describe
from autopop.models import Mode, PendingSession, RowState, Rule, Session, SkippedItem, SkippedItemState
from autopop.rules import cursor, selection, skipped_items, topic_wait, waiting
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
    SIMILAR = "similar", "Similar to a row"
    GROUP_FULL = "group_full", "Its group was full"
    SKIPPED = "skipped", "Skipped"
    BEFORE_RULE = "before_rule", "From before the rule"
    PASSED_OVER = "passed_over", "Passed over earlier"
    MISSING = "missing", "Missing"


class ItemStatus(NamedTuple):
    state: ItemState
    reason: str
    until: datetime | None = None
    row_id: int | None = None  # The item's own row, or the row that it duplicates or resembles.
    similarity: float | None = None


@dataclass
class Explanation:
    turn: int | None
    matches: bool
    verdicts: list[tuple[filters.Condition, bool]]
    status: ItemStatus


def explain(rule: Rule, session: Session) -> list[Explanation]:
    """Return one explanation in session mode, and one for each turn in message mode."""
    explainer = _Explainer(rule, session.pk)
    if not explainer.items:
        status = ItemStatus(ItemState.NOT_READY, "The conversation has no user message yet.")
        return [Explanation(None, False, [], status)]
    return [explainer.explain(item) for item in explainer.items]


class _Explainer:
    """Loads everything that decides what a rule does with one session."""

    def __init__(self, rule: Rule, session_pk: int) -> None:
        self.rule = rule
        [self.session], _ = cursor.load_batch(Session.objects.filter(pk=session_pk))
        self.pending = PendingSession.objects.of_sessions(rule, [session_pk]).first()
        self.session["first_filter_id"] = self.pending.first_filter_id if self.pending else None
        items = load_items([self.session], mode=rule.mode)
        self.items = [item for item in items if item.message_id or rule.mode == Mode.SESSION]
        self.is_flag_on = flags.is_on(flags.AUTO_POPULATE, rule.dataset.team_id)
        self.in_backfill = rule.backfills.filter(
            waiting_ids__contains=[session_pk], finished_at=None
        ).exists()
        self.awaits_topic = bool(topic_wait.awaited_among(rule, [session_pk]))
        self.rows = selection.known_rows(rule, self.items)
        self.skipped_items = skipped_items.of(rule, self.items)
        self.passed_over = waiting.passed_over(rule, self.items)
        self.conditions, self.filter_error = filters.parse(rule.filter), ""
        try:
            self.verdicts = self._verdicts()
            self.former_matches = waiting.former_matches(rule, self.items, seconds=SECONDS)
        except ValidationError as error:
            self.verdicts, self.former_matches, self.filter_error = {}, set(), describe(error)

    def explain(self, item: TrafficItem) -> Explanation:
        matches, *each = self.verdicts.get(item.pk, [False])
        verdicts = list(zip(self.conditions, each, strict=False))
        return Explanation(item.turn, matches, verdicts, self._status(item, matches))

    def _verdicts(self) -> dict[int, list[bool]]:
        """Return for each item whether the whole filter holds, and then whether each condition does."""
        if not self.conditions:
            return {item.pk: [True] for item in self.items}
        whole = filters.ConversationFilter(self.conditions, mode=self.rule.mode)
        tests = [ExpressionWrapper(test, BooleanField()) for test in (whole.test(), *whole.tests())]
        with clock.time_limit(SECONDS):
            found = selection.as_queryset(self.items, mode=self.rule.mode).values_list("pk", *tests)
            return {pk: list(results) for pk, *results in found}

    def _status(self, item: TrafficItem, matches: bool) -> ItemStatus:
        rule, row = self.rule, self.rows.get(item.identity)
        if row and row["state"] == RowState.CURRENT:
            reason = "This rule added it." if row["rule_id"] == rule.pk else "It was added in another way."
            return ItemStatus(ItemState.IN_ROW, reason, row_id=row["id"])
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
            reason = "It has no answer yet." if item.turn else "It has no messages yet."
            return ItemStatus(ItemState.NOT_READY, reason)
        if self.filter_error:
            return ItemStatus(ItemState.HELD, f"The rule's filter cannot be run. {self.filter_error}")

        changed, skip = waiting.last_change(item), self.skipped_items.get(item)
        read_up_to = rule.caught_up_revision if cursor.is_unread(rule, self.session) else changed
        is_unread = changed > (self.pending.since_revision if self.pending else read_up_to)
        is_unread = is_unread and item not in self.passed_over
        if is_unread and item in self.former_matches:
            status = self._waiting_status()
            return status._replace(reason=f"It matched before the rule was edited. {status.reason}")
        if self.awaits_topic and (is_unread or self.in_backfill):
            reason = "The rule waits until the session's topic is known."
            hint = "" if rule.source.topics else " Switch topics on for the source."
            return ItemStatus(ItemState.WAITING, reason + hint)
        if not matches:
            return ItemStatus(ItemState.NO_MATCH, "The filter does not match it.")
        if not selection.is_sampled(rule, item):
            reason = f"It is outside the rule's {rule.sample_rate * 100:g}% sample."
            return ItemStatus(ItemState.SAMPLED_OUT, reason)
        if is_unread or (skip and skip.state == SkippedItemState.OUTDATED):
            return self._waiting_status()
        if skip and skip.state == SkippedItemState.CURRENT:
            return self._skipped_status(skip)
        if self.in_backfill:
            reason = "A backfill adds it once the conversation has ended or gone quiet."
            return ItemStatus(ItemState.WAITING, reason, until=cursor.quiet_at(rule, self.session))
        if changed <= rule.start_revision:
            reason = "It has not changed since the rule was made. A backfill adds it."
            return ItemStatus(ItemState.BEFORE_RULE, reason)
        if changed <= rule.criteria_revision:
            reason = "The rule had other settings then, or was told to skip ahead. A backfill adds it."
            return ItemStatus(ItemState.PASSED_OVER, reason)
        return ItemStatus(ItemState.MISSING, "The rule should have added it. A backfill does so now.")

    def _skipped_status(self, skip: SkippedItem) -> ItemStatus:
        original = skip.duplicate_of_id
        if original and skip.similarity is not None:
            reason = "A row has the same words." if skip.similarity == 1 else "A row says nearly the same."
            return ItemStatus(ItemState.SIMILAR, reason, row_id=original, similarity=skip.similarity)
        if original:
            return ItemStatus(ItemState.DUPLICATE, "A row had just the same cells.", row_id=original)
        if skip.full_group is not None and (limit := self.rule.max_per_group):
            facet = facets.title(limit["by"])
            group = f"{facet} “{skip.full_group}”" if skip.full_group else f"no value for {facet}"
            group = "the same topic" if self.rule.is_limited_by_topic else group
            reason = f"The dataset had reached its limit of {limit['rows']:,} for rows with {group}."
            return ItemStatus(ItemState.GROUP_FULL, reason)
        return ItemStatus(ItemState.SKIPPED, skip.reason)

    def _waiting_status(self) -> ItemStatus:
        rule = self.rule
        if not rule.is_enabled:
            state = "was disabled by errors" if rule.is_disabled_by_errors else "is paused"
            return ItemStatus(ItemState.HELD, f"The rule {state}. It can catch up when it is resumed.")
        if not self.is_flag_on:
            return ItemStatus(
                ItemState.HELD, "Rules are switched off for this team. They catch up afterwards."
            )
        if self.pending and self.pending.is_capped:
            reason = f"The rule has added its {rule.daily_cap} rows for today."
            return ItemStatus(ItemState.CAPPED, reason, until=self.pending.due_at)
        if rule.retry_at and not rule.consecutive_failure_count:
            return ItemStatus(ItemState.WAITING, rule.last_error, until=rule.retry_at)
        if rule.retry_at:
            reason = f"The rule failed, and will try again. {rule.last_error}"
            return ItemStatus(ItemState.WAITING, reason, until=rule.retry_at)
        if (quiet_at := cursor.quiet_at(rule, self.session)) > clock.now():
            reason = f"The conversation must end, or be quiet for {rule.quiet_seconds} seconds."
            return ItemStatus(ItemState.WAITING, reason, until=quiet_at)
        return ItemStatus(ItemState.WAITING, "The rule is about to read it.")
