"""Finds the sessions that a rule reads next: those after its cursor, and pending ones that are due."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, cast

from django.db.models import F, Q, QuerySet, Value
from django.db.models.lookups import GreaterThan

from autopop.db import batches, bulk
from autopop.models import PendingSession, Rule, Session, Source
from autopop.models.base import as_tuple
from autopop.traffic.records import SessionRecord

# The fields of a rule that hold its cursor.
FIELDS = ["cursor_revision", "cursor_session", "caught_up_revision"]

BATCH_SESSIONS = 1000
SAMPLE_SESSIONS = 500  # Previews and estimates read fewer, because a person waits for them.
BATCH_BYTES = 16 * 1024 * 1024
BATCH_TURNS = 5000
_LAST_ID = 2**63 - 1


class SessionToRead(SessionRecord, total=False):
    since_revision: int  # Changes after this revision are unread. Without it, the whole session is.
    first_filter_id: int | None  # See `PendingSession`.


def move_to(rule: Rule, *, revision: int) -> None:
    """Put the cursor after every change up to this revision. The caller saves the rule."""
    rule.cursor_revision = rule.caught_up_revision = revision
    rule.cursor_session = _LAST_ID


def unread(rule: Rule) -> QuerySet[Session]:
    """The sessions ahead of the cursor, in the order that it will reach them."""
    position = as_tuple(Value(rule.cursor_revision), Value(rule.cursor_session))
    is_ahead = Q(GreaterThan(as_tuple(F("revision"), F("id")), position))
    return Session.objects.filter(is_ahead, source=rule.source_id).order_by("revision", "id")


def advance(rule: Rule, *, now: datetime) -> tuple[list[SessionToRead], bool]:
    """Return the next batch and whether there is more, and move the cursor past it.

    The batch's sessions are taken off the pending list. The caller saves the rule.
    """
    # The revision is read first, so that the next query is sure to see every change up to it.
    revision = Source.objects.values_list("revision", flat=True).get(pk=rule.source_id)
    changed, has_more = load_batch(unread(rule))
    for session in changed:
        session["since_revision"] = rule.caught_up_revision
    sessions = {session["id"]: session for session in changed}
    if has_more:
        rule.cursor_revision, rule.cursor_session = changed[-1]["revision"], changed[-1]["id"]
    else:
        move_to(rule, revision=max([revision, *(session["revision"] for session in changed)]))

    overdue = rule.pending.filter(due_at__lte=now).order_by("due_at", "session")
    if due_ids := list(overdue.values_list("session", flat=True)[:BATCH_SESSIONS]):
        due, is_more_due = load_batch(Session.objects.filter(pk__among=due_ids).order_by("id"))
        if not is_more_due and (gone := set(due_ids) - {session["id"] for session in due}):
            PendingSession.objects.of_sessions(rule, gone).delete()
        sessions = {session["id"]: session for session in due} | sessions
    if sessions:
        pending = PendingSession.objects.of_sessions(rule, sessions)
        apply_pending(sessions, pending)
        pending.delete()
    return list(sessions.values()), has_more


def apply_pending(sessions: Mapping[int, SessionToRead], pending: QuerySet[PendingSession]) -> None:
    """Copy onto each session what its entry on the pending list says."""
    for session_id, since, filter_id in pending.values_list("session", "since_revision", "first_filter_id"):
        sessions[session_id].update({"since_revision": since, "first_filter_id": filter_id})


def load_batch(sessions: QuerySet[Session], *, limit: int | None = None) -> tuple[list[SessionToRead], bool]:
    """Return as many of the first sessions as one transaction should take, and whether there are more."""
    sizes = sessions.values_list("size", "turn_count")[: limit or BATCH_SESSIONS]
    shares = [max(size / BATCH_BYTES, turns / BATCH_TURNS) for size, turns in sizes]
    if not shares:
        return [], False
    count = len(batches.first_batch(shares, size=float, budget=1))
    # Sessions may have changed since they were measured, so one extra is read to see if there are more.
    found = cast(list[SessionToRead], list(sessions.values(*SessionRecord.__annotations__)[: count + 1]))
    return found[:count], len(found) > count


def load_sample(sessions: QuerySet[Session]) -> tuple[list[SessionToRead], int]:
    """Return an evenly spread sample of the sessions, and how many there are in all."""
    total = sessions.count()
    stride = total // SAMPLE_SESSIONS + 1
    sample, _ = load_batch(sessions.alias(remainder=F("id") % stride).filter(remainder=0))
    return sample, total


def quiet_at(rule: Rule, session: SessionToRead) -> datetime:
    """When the rule may read the session, if no more messages come."""
    changed_at = session["messages_changed_at"]
    return changed_at if session["ended"] else changed_at + timedelta(seconds=rule.quiet_seconds)


def defer(
    rule: Rule, waits: Iterable[tuple[Mapping[str, Any], datetime]], *, is_capped: bool = False
) -> None:
    """Put sessions on the pending list, each with the time at which to read it again."""
    records = [
        {
            "rule_id": rule.pk,
            "session_id": session["id"],
            "since_revision": session["since_revision"],
            "due_at": due,
            "is_capped": is_capped,
            "first_filter_id": session.get("first_filter_id"),
        }
        for session, due in waits
    ]
    bulk.insert(PendingSession, records)


def is_unread(rule: Rule, session: SessionToRead) -> bool:
    return (session["revision"], session["id"]) > (rule.cursor_revision, rule.cursor_session)


def next_due(rule: Rule) -> datetime | None:
    return rule.pending.order_by("due_at").values_list("due_at", flat=True).first()
