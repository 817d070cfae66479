"""Finds the turns that a late span moved to another session or position, so that their rows can follow."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from django.db.models import F
from django.dispatch import Signal

from autopop.models import PendingSession, Session, SkippedItem, Source
from autopop.traffic import texts
from autopop.traffic.draft import SessionDraft
from autopop.traffic.records import SessionRecord
from autopop.traffic.writer import SourceWriter

# Sent under the source's lock, with `source_id`, the `moves`, and the sessions that are `emptied` and about
# to be deleted. That is a dict from each one's id to the id of the session that took its turns, if any.
turns_moved = Signal()
Drafts = Mapping[int, SessionDraft]  # By the session's primary key.


class TurnRef(NamedTuple):
    session: SessionRecord
    turn: int | None = None  # None stands for the whole session.
    question: int | None = None  # The digest of the turn's first message.


def follow(
    writer: SourceWriter, drafts: Drafts, *, moved_to: Mapping[int, int], emptied: Sequence[int]
) -> None:
    """Announce the moves, and delete the `emptied` sessions. `moved_to` says where each one's trace went."""
    source_id, merged_into = writer.source.pk, {pk: moved_to.get(pk) for pk in emptied}
    moves = [(TurnRef(drafts[a].session), TurnRef(drafts[b].session)) for a, b in merged_into.items() if b]
    moves += _moved_turns(drafts, merged_into)
    if emptied:
        # These go before any dataset is locked, because a rule that holds them may be waiting for one.
        PendingSession.objects.filter(session_id__among=emptied).delete()
        SkippedItem.objects.filter(session_id__among=emptied).delete()
    if moves or emptied:
        turns_moved.send(Source, source_id=source_id, moves=moves, emptied=merged_into)
    if emptied:
        sessions = Session.objects.filter(pk__among=emptied)
        with texts.releasing_sessions(source_id, sessions):
            sessions.delete()
        Source.objects.filter(pk=source_id).update(session_count=F("session_count") - len(emptied))


def _moved_turns(drafts: Drafts, merged_into: Mapping[int, int | None]) -> Iterator[tuple[TurnRef, TurnRef]]:
    """A turn has moved if its question was retired in one place and added in another."""
    vacated: dict[tuple[int, int], deque[TurnRef]] = defaultdict(deque)
    for pk, draft in drafts.items():
        retired = set(draft.retired_ids)
        for message in draft.messages if retired else ():
            if message.get("id") in retired and message["starts_turn"]:
                old = TurnRef(draft.session, message["turn"], message["digest"])
                vacated[merged_into.get(pk) or pk, message["digest"]].append(old)
    for pk, draft in drafts.items() if vacated else ():
        for message in draft.new:
            if message["starts_turn"] and (turns := vacated.get((pk, message["digest"]))):
                old, new = turns.popleft(), TurnRef(draft.session, message["turn"], message["digest"])
                if old.session is not new.session or old.turn != new.turn:
                    yield old, new
