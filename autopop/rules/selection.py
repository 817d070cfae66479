"""Lists the items (sessions or turns) that can become rows, and selects those that a rule wants."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter
from typing import Any, cast
from uuid import UUID

from django.db import connection
from django.db.models import QuerySet

from autopop import filters, replay_marks
from autopop.datasets.records import RowRecord
from autopop.db import batches, clock
from autopop.models import Message, Mode, Row, RowState, Rule, Session
from autopop.rules.cursor import SessionToRead
from autopop.text.hashing import identity_of
from autopop.traffic.records import SessionRecord, StoredMessage

FILTER_SECONDS = 30.0
SLICE_SECONDS = 0.5
FIRST_PART_BYTES = 32 * 1024


@dataclass(slots=True, eq=False)
class TrafficItem:
    """What becomes one row: a whole session or, in message mode, one turn."""

    session: SessionToRead
    revision: int  # The source's revision at the last change to its messages.
    occurred_at: datetime
    # This is None if the item cannot be a row, because it is empty, unanswered, open or retired.
    identity: UUID | None
    turn: int | None = None
    message_id: int | None = None  # The message that starts the turn.
    is_open: bool = False  # An agent is still at work on it.
    # `documents.load` sets these two. A session's turns share the one list of its loaded dialogue.
    dialogue: Sequence[StoredMessage] = ()
    has_long_history: bool = False  # Its history has more messages than a cell holds.

    @property
    def pk(self) -> int:
        """The id by which a filter finds it: that of its session, or of the turn's first message."""
        return self.message_id or self.session["id"]


# A change always affects the end of a conversation, so every turn from the first changed one on is selected.
_CHANGED_TURNS = """
SELECT wanted.id, turn.* FROM unnest(%s::bigint[], %s::bigint[]) AS wanted (id, since), LATERAL (
    SELECT turn, max(revision), bool_or(role = 'assistant' AND NOT retired),
        bool_or(is_open AND NOT retired),
        max(id) FILTER (WHERE starts_turn AND NOT retired),
        max(digest) FILTER (WHERE starts_turn AND NOT retired),
        max(created_at) FILTER (WHERE starts_turn AND NOT retired)
    FROM autopop_message
    WHERE session_id = wanted.id AND role <> 'system' AND turn >= (
        SELECT min(turn) FROM autopop_message
        WHERE session_id = wanted.id AND turn > 0 AND revision > wanted.since AND role <> 'system'
    )
    GROUP BY turn ORDER BY turn
) AS turn
"""


def load_items(sessions: Sequence[SessionToRead], *, mode: str) -> list[TrafficItem]:
    """Return an item for each session or, in message mode, for each turn that has unread changes."""
    by_id = {session["id"]: session for session in sessions}
    items = []
    if mode == Mode.SESSION:
        open_ids = sessions_with_open_turns(by_id)
        for session in sessions:
            revision, is_open = session["messages_revision"], session["id"] in open_ids
            identity = row_identity(session) if session["message_count"] and not is_open else None
            items.append(TrafficItem(session, revision, session["started_at"], identity, is_open=is_open))
        return items
    since = [_unread_since(session) for session in by_id.values()]
    with connection.cursor() as cursor:
        cursor.execute(_CHANGED_TURNS, [list(by_id), since])
        turns = cursor.fetchall()
    for session_id, turn, revision, is_answered, is_open, message_id, question, asked_at in turns:
        session = by_id[session_id]
        is_ready = is_answered and message_id and not is_open
        identity = row_identity(session, turn, question) if is_ready else None
        items.append(TrafficItem(session, revision, asked_at, identity, turn, message_id, is_open))
    return items


def _unread_since(session: SessionToRead) -> int:
    """A change to a session's properties counts as a change to all of its turns."""
    since = session.get("since_revision", 0)
    return 0 if session["properties_revision"] > since else since


def sessions_with_open_turns(session_ids: Collection[int]) -> set[int]:
    return set(Message.objects.open().filter(session_id__among=session_ids).values_list("session", flat=True))


def row_identity(session: SessionRecord, turn: int | None = None, question: int | None = None) -> UUID:
    """A turn is identified by its number and its question's digest, so a new answer keeps its row."""
    return identity_of("session", session["source_id"], session["external_id"], turn, question)


def one_slice(rule: Rule, sessions: Sequence[SessionToRead]) -> Iterable[Sequence[SessionToRead]]:
    """Yield the first sessions in parts, for as long as a worker may filter them before others get a turn."""
    if not rule.filter and not any(session.get("first_filter_id") for session in sessions):
        return [sessions]
    size = itemgetter("size")
    return batches.for_seconds(sessions, size=size, first_budget=FIRST_PART_BYTES, seconds=SLICE_SECONDS)


def wanted(rule: Rule, items: Sequence[TrafficItem], *, seconds: float | None = None) -> list[TrafficItem]:
    """Return the items that match the rule's filter and are in its sample."""
    return [item for item in matching(rule, items, seconds=seconds) if is_sampled(rule, item)]


def matching(rule: Rule, items: Sequence[TrafficItem], *, seconds: float | None = None) -> list[TrafficItem]:
    """Return the items that can be rows and that match the rule's filter."""
    items = [item for item in items if item.identity and not is_replayed(item)]
    if not items or not rule.filter:
        return items
    with clock.time_limit(seconds or FILTER_SECONDS):
        found = filters.matching(rule.filter, mode=rule.mode, among=as_queryset(items, mode=rule.mode))
        ids = set(found.values_list("pk", flat=True))
    return [item for item in items if item.pk in ids]


def is_replayed(item: TrafficItem) -> bool:
    return replay_marks.is_marked(item.session["external_id"])


def as_queryset(items: Sequence[TrafficItem], *, mode: str) -> QuerySet[Any]:
    model = Session if mode == Mode.SESSION else Message
    return model.objects.filter(pk__among=[item.pk for item in items])


def is_sampled(rule: Rule, item: TrafficItem) -> bool:
    """Sample by a hash of the session's id and the turn, so callers agree and a higher rate only adds."""
    if rule.sample_rate >= 1:
        return True
    digest = hashlib.sha256(f"{item.session['external_id']}/{item.turn or ''}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48 < rule.sample_rate


def known_rows(rule: Rule, items: Sequence[TrafficItem]) -> dict[UUID | None, RowRecord]:
    """Return the dataset's rows from these items' sessions by identity, whatever their state or rule."""
    if not items:
        return {}
    sessions = {item.session["id"] for item in items}
    found = Row.objects.in_dataset(rule.dataset_id).filter(session_id__among=sessions)
    if rule.mode == Mode.MESSAGE:
        found = found.filter(turn__gte=min(item.turn or 0 for item in items))
    return {row["identity"]: cast(RowRecord, row) for row in found.values(*RowRecord.__annotations__)}


def without_rows(rule: Rule, items: Sequence[TrafficItem]) -> list[TrafficItem]:
    """Leave out the items that the dataset has a row for, or whose row someone deleted."""
    present = {key for key, row in known_rows(rule, items).items() if row["state"] != RowState.RETIRED}
    return [item for item in items if item.identity not in present]
