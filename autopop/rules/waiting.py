"""Keeps an edit to a rule from dropping the sessions that are waiting for it.

A session is waiting if the rule has not read its latest change, has deferred it, or found a turn still open.

For example, `s1` is waiting with the tag `refund`, and the filter changes from `tags__any=refund` to
`tags__any=billing`. The old filter is stored as a `FormerFilter`, and `s1` is marked with it on the pending
list. When its wait is over, either filter can add it. A session that is tagged `refund` after the edit has no
mark, so it is not added.
"""

import logging
import time
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db import connection
from django.db.models import Max, Min, Q, QuerySet

from autopop import filters
from autopop.db import clock
from autopop.errors import TooSlow
from autopop.models import Message, PendingSession, RowState, Rule, Session, SkippedItemState
from autopop.rules import cursor, selection, skipped_items
from autopop.rules.cursor import SessionToRead
from autopop.rules.selection import TrafficItem, load_items, row_identity, sessions_with_open_turns

logger = logging.getLogger(__name__)

COUNT_SECONDS = 2.0
# The settings that choose among sessions. The others apply to every row that is written after an edit.
CRITERIA = ("source_id", "filter", "sample_rate")

_KEEP_PENDING = """
INSERT INTO autopop_pendingsession AS pending
    (rule_id, session_id, since_revision, due_at, is_capped, first_filter_id)
SELECT %s, kept.id, %s, %s, false, %s FROM ({sessions}) AS kept (id)
ON CONFLICT (session_id, rule_id) DO UPDATE
SET first_filter_id = coalesce(pending.first_filter_id, excluded.first_filter_id)
"""


class DroppedCount(NamedTuple):
    sessions: int
    is_exact: bool  # If not, the sessions that there was no time to read were estimated from a sample.


def count_dropped(edited: Rule) -> DroppedCount:
    """Count the waiting sessions that would give a row under the stored settings, but not the edited ones."""
    stored = Rule.objects.get(pk=edited.pk)
    dropped, rest = _scan(stored, edited)
    if rest is None:
        return DroppedCount(len(dropped), is_exact=True)
    sample, left = cursor.load_sample(rest)
    try:
        share = len(_dropped_among(sample, stored, edited)) / max(len(sample), 1)
    except TooSlow:
        share = 1
    return DroppedCount(len(dropped) + round(share * left), is_exact=False)


def keep(stored: Rule, edited: Rule) -> None:
    """Store the former filter, and mark the sessions that the edit would drop. The caller locks the rule."""
    dropped, rest = _scan(stored, edited)
    kept: list[QuerySet[Session]] = [Session.objects.filter(pk__among=dropped)] if dropped else []
    if rest is not None:
        kept.append(rest)
    if not kept:
        return
    former = stored.former_filters.create(
        **{name: getattr(stored, name) for name in CRITERIA},
        last_message_id=Message.objects.aggregate(last=Max("pk", default=0))["last"],
    )
    for sessions in kept:
        sql, params = sessions.order_by().values("pk").query.sql_with_params()
        with connection.cursor() as database:
            given: list[Any] = [stored.pk, stored.caught_up_revision, clock.now(), former.pk, *params]
            database.execute(_KEEP_PENDING.format(sessions=sql), given)


def drop(rule: Rule) -> None:
    """Forget the former filters, so that only the present settings select among the waiting sessions."""
    rule.former_filters.all().delete()
    rule.pending.filter(first_filter_id__isnull=False).update(first_filter_id=None)


def delete_unused_filters(rule: Rule) -> None:
    first = rule.pending.filter(first_filter_id__isnull=False).aggregate(id=Min("first_filter_id"))["id"]
    rule.former_filters.filter(Q() if first is None else Q(pk__lt=first)).delete()


def wanted(rule: Rule, items: Sequence[TrafficItem], *, seconds: float | None = None) -> list[TrafficItem]:
    """Return the items that the present or a former filter wants, unless the rule skipped ahead past them."""
    own = [item for item in items if item.session["source_id"] == rule.source_id]
    chosen = {*selection.wanted(rule, own, seconds=seconds), *former_matches(rule, items, seconds=seconds)}
    if rule.skip_ahead_revision:
        chosen -= passed_over(rule, own)
    return [item for item in items if item in chosen]


def former_matches(
    rule: Rule, items: Sequence[TrafficItem], *, seconds: float | None = None
) -> set[TrafficItem]:
    """Return the items that a former filter matches. Pass `seconds` if a person waits for the answer."""
    marked = [item for item in items if item.session.get("first_filter_id")]
    matches: set[TrafficItem] = set()
    for former in rule.former_filters.all() if marked else []:
        earlier = [
            item
            for item in marked
            if (item.session["first_filter_id"] or 0) <= former.pk
            and item.session["source_id"] == former.source_id
            and (item.message_id or 0) <= former.last_message_id
        ]
        former_rule = with_criteria(rule, filter=former.filter, sample_rate=former.sample_rate)
        try:
            matches.update(selection.wanted(former_rule, earlier, seconds=seconds))
        except ValidationError as error:
            if seconds and isinstance(error, TooSlow):
                raise
            # This filter could add nothing before the edit either, and must not stop the corrected rule.
            if not seconds:
                logger.warning("Rule %s gave up a former filter: %s", rule.pk, type(error).__name__)
                former.delete()
    return matches


def with_criteria(rule: Rule, *, filter: str, sample_rate: float) -> Rule:
    """Return a copy of the rule with other criteria. It must not be saved."""
    former_rule = copy(rule)
    former_rule.filter, former_rule.sample_rate = filter, sample_rate
    return former_rule


def passed_over(rule: Rule, items: Sequence[TrafficItem]) -> set[TrafficItem]:
    """Return the items that have not changed since the rule skipped ahead.

    Two kinds are still wanted: a turn that replaces one with a row, and a duplicate whose original is gone.
    """
    old = [item for item in items if last_change(item) <= rule.skip_ahead_revision and not item.is_open]
    rows = selection.known_rows(rule, old).values()
    with_rows = {(row["session_id"], row["turn"]) for row in rows if row["state"] != RowState.DELETED}
    skips = skipped_items.of(rule, old)
    reopened = {item for item, skip in skips.items() if skip.state != SkippedItemState.CURRENT}
    return {item for item in old if (item.session["id"], item.turn) not in with_rows} - reopened


def last_change(item: TrafficItem) -> int:
    """Return the revision of the last change that makes a rule read the item."""
    session = item.session
    return max(item.revision, session["properties_revision"]) if item.turn else session["revision"]


def _scan(stored: Rule, edited: Rule) -> tuple[set[int], QuerySet[Session] | None]:
    """Return the ids of the sessions that the edit would drop, and any that there was no time to read."""
    dropped: set[int] = set()
    if all(getattr(stored, name) == getattr(edited, name) for name in CRITERIA):
        return dropped, None
    try:
        filters.check(stored.filter, mode=stored.mode)
    except ValidationError:
        return dropped, None  # A filter that cannot run has nothing to lose.
    everything = rest = _waiting(stored)
    deadline = time.monotonic() + COUNT_SECONDS
    while time.monotonic() < deadline:
        sessions, has_more = cursor.load_batch(rest)
        try:
            dropped |= _dropped_among(sessions, stored, edited)
        except TooSlow:
            break
        if not has_more:
            return dropped, None
        rest = everything.filter(pk__gt=sessions[-1]["id"])
    return dropped, rest


def _waiting(rule: Rule) -> QuerySet[Session]:
    open_ends = Message.objects.open().filter(session__source=rule.source_id)
    ids = rule.pending.values("session").union(
        cursor.unread(rule).order_by().values("pk"), open_ends.values("session")
    )
    return Session.objects.filter(pk__in=ids).order_by("id")


def _dropped_among(sessions: Sequence[SessionToRead], stored: Rule, edited: Rule) -> set[int]:
    seconds = 2 * COUNT_SECONDS
    unread = _unread_items(stored, sessions)
    expected = selection.without_rows(stored, wanted(stored, unread, seconds=seconds))
    in_source = [item for item in expected if item.session["source_id"] == edited.source_id]
    still_wanted = set(selection.wanted(edited, in_source, seconds=seconds))
    return {item.session["id"] for item in expected if item not in still_wanted}


def _unread_items(rule: Rule, sessions: Sequence[SessionToRead]) -> list[TrafficItem]:
    """Return what the rule has yet to read of these sessions, treating open turns as finished."""
    by_id = {session["id"]: session | {"since_revision": rule.caught_up_revision} for session in sessions}
    cursor.apply_pending(by_id, PendingSession.objects.of_sessions(rule, by_id))
    items = [item for item in load_items(list(by_id.values()), mode=rule.mode) if not item.is_open]
    # The cursor may have passed an open turn, so these sessions are read from their start.
    unfinished = [by_id[pk] | {"since_revision": 0} for pk in sessions_with_open_turns(by_id)]
    open_items = [item for item in load_items(unfinished, mode=rule.mode) if item.is_open]
    return items + [replace(item, identity=row_identity(item.session, item.turn)) for item in open_items]
