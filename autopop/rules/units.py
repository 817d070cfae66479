"""The things that can each become a row: whole sessions, or their turns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.db import connection

from autopop.db.bulk import Record
from autopop.models import Message, Mode
from autopop.rules.cells import StoredMessage
from autopop.text.hashing import identity_of


@dataclass(slots=True, eq=False)
class Unit:
    session: Record
    revision: int  # of the last change to its messages
    occurred_at: datetime
    # None if it cannot be a row: it has no messages, no answer, is open, or has left the conversation.
    identity: UUID | None
    turn: int | None = None
    message_id: int | None = None  # the one that starts the turn
    is_open: bool = False  # an agent is still at work on it
    # Set when its document is loaded. The turns of one session share the list, which has no system messages.
    loaded: Sequence[StoredMessage] = ()
    has_long_history: bool = False  # more than a cell holds

    @property
    def pk(self) -> int:
        """Its id among what filters choose from."""
        return self.message_id or self.session["id"]


# Changes only ever touch the end of a conversation, so the changed turns are those from the first on.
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


def units_of(sessions: Sequence[Record], *, mode: str) -> list[Unit]:
    """The sessions or, in message mode, their turns that changed after each one's `since`, if it has one.

    A change to a session's labels counts as a change to all its turns.
    """
    by_id = {session["id"]: session for session in sessions}
    if mode == Mode.SESSION:
        open_ids = with_open_turns(by_id)
        return [_session_unit(session, is_open=session["id"] in open_ids) for session in sessions]
    since = [0 if s["properties_revision"] > s.get("since", 0) else s["since"] for s in by_id.values()]
    with connection.cursor() as cursor:
        cursor.execute(_CHANGED_TURNS, [list(by_id), since])
        turns = cursor.fetchall()
    units = []
    for session_id, turn, revision, is_answered, is_open, message_id, question, asked_at in turns:
        session = by_id[session_id]
        # A turn is known by its place and question, so a regenerated answer keeps the row.
        is_ready = is_answered and message_id and not is_open
        row_identity = identity(session, turn, question) if is_ready else None
        units.append(Unit(session, revision, asked_at, row_identity, turn, message_id, is_open))
    return units


def with_open_turns(session_ids: Collection[int]) -> set[int]:
    open_ends = Message.objects.filter(session_id__among=session_ids, is_open=True, retired=False)
    return set(open_ends.values_list("session", flat=True))


def _session_unit(session: Record, *, is_open: bool) -> Unit:
    row_identity = identity(session) if session["message_count"] and not is_open else None
    return Unit(session, session["messages_revision"], session["started_at"], row_identity, is_open=is_open)


def identity(session: Record, turn: int | None = None, question: int | None = None) -> UUID:
    return identity_of("session", session["source_id"], session["external_id"], turn, question)
