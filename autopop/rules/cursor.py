"""Which sessions a rule reads next: those that changed after its cursor, and those whose wait is over."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any, NamedTuple

from django.db.models import F, Min, Q, QuerySet, Value
from django.db.models.lookups import GreaterThan

from autopop.db import bulk
from autopop.db.bulk import Record
from autopop.models import PendingSession, Rule, Session, Source
from autopop.models.base import as_tuple

FIELDS = ["cursor_revision", "cursor_session", "caught_up_revision"]

BATCH_SESSIONS = 1000
SAMPLE_SESSIONS = 500  # for previews and estimates, which someone waits for
BATCH_BYTES = 16 * 1024 * 1024
BATCH_TURNS = 5000
_EVERY_SESSION = 2**63 - 1
_FOR_WRITERS = ("former_users", "trimmed_transcripts", "sent_properties", "resends_history", "awaited_turns")
_COLUMNS = [field.attname for field in Session._meta.fields if field.name not in _FOR_WRITERS]


class Batch(NamedTuple):
    sessions: list[Record]  # each with `since`, the revision after which its changes are unread
    has_more: bool


def move_to(rule: Rule, *, revision: int) -> None:
    rule.cursor_revision = rule.caught_up_revision = revision
    rule.cursor_session = _EVERY_SESSION


def unread(rule: Rule) -> QuerySet[Session]:
    """The sessions ahead of the cursor, in the order that it will reach them."""
    place = as_tuple(Value(rule.cursor_revision), Value(rule.cursor_session))
    is_ahead = Q(GreaterThan(as_tuple(F("revision"), F("id")), place))
    return Session.objects.filter(is_ahead, source=rule.source_id).order_by("revision", "id")


def advance(rule: Rule, *, now: datetime) -> Batch:
    """Move the cursor over a batch, and take it off the pending list. The caller saves the rule."""
    # Read first: every revision up to this one is then visible to the next query.
    revision = Source.objects.values_list("revision", flat=True).get(pk=rule.source_id)
    changed, has_more = load_batch(unread(rule))
    sessions = {session["id"]: session | {"since": rule.caught_up_revision} for session in changed}
    if has_more:
        rule.cursor_revision, rule.cursor_session = changed[-1]["revision"], changed[-1]["id"]
    else:
        move_to(rule, revision=max([revision, *(session["revision"] for session in changed)]))

    overdue = (
        rule.pending.filter(due_at__lte=now).order_by("due_at", "session").values_list("session", flat=True)
    )
    if due_ids := list(overdue[:BATCH_SESSIONS]):
        due, is_more_due = load_batch(Session.objects.filter(pk__among=due_ids).order_by("id"))
        if not is_more_due and (gone := set(due_ids) - {session["id"] for session in due}):
            PendingSession.objects.filter(session_id__among=gone, rule_id__unindexed=rule.pk).delete()
        sessions = {session["id"]: session for session in due} | sessions
    if sessions:
        waited = PendingSession.objects.filter(rule_id__unindexed=rule.pk, session_id__among=sessions)
        apply_pending(sessions, waited)
        waited.delete()
    return Batch(list(sessions.values()), has_more)


def apply_pending(sessions: Mapping[int, Record], pending: QuerySet[PendingSession]) -> None:
    """Give each of the sessions what its entry on the pending list says."""
    for session_id, since, filter_id in pending.values_list("session", "since_revision", "first_filter_id"):
        sessions[session_id].update(since=since, first_filter_id=filter_id)


def load_batch(sessions: QuerySet[Session], *, limit: int | None = None) -> tuple[list[Record], bool]:
    """As many of the first sessions as one transaction should take, and whether there are more."""
    sizes = sessions.values_list("size", "turn_count")[: limit or BATCH_SESSIONS]
    shares = [max(size / BATCH_BYTES, turns / BATCH_TURNS) for size, turns in sizes]
    if not shares:
        return [], False
    count = max(1, sum(total <= 1 for total in accumulate(shares)))
    # Some may have moved since they were measured, so one more shows whether these are all.
    found = list(sessions.values(*_COLUMNS)[: count + 1])
    return found[:count], len(found) > count


def quiet_at(rule: Rule, session: Record) -> datetime:
    """When the rule may read the session, if no more messages come."""
    changed_at: datetime = session["messages_changed_at"]
    return changed_at if session["ended"] else changed_at + timedelta(seconds=rule.quiet_seconds)


def defer(
    rule: Rule, waits: Iterable[tuple[Mapping[str, Any], datetime]], *, is_capped: bool = False
) -> None:
    records = [
        {
            "rule_id": rule.pk,
            "session_id": session["id"],
            "since_revision": session["since"],
            "due_at": due,
            "is_capped": is_capped,
            "first_filter_id": session.get("first_filter_id"),
        }
        for session, due in waits
    ]
    bulk.insert(PendingSession, records)


def is_ahead(rule: Rule, session: Record) -> bool:
    return bool((session["revision"], session["id"]) > (rule.cursor_revision, rule.cursor_session))


def next_due(rule: Rule) -> datetime | None:
    due: datetime | None = rule.pending.aggregate(due=Min("due_at"))["due"]
    return due
