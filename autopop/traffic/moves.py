"""A late span can move turns: to their real session, or behind an earlier turn. Their rows must follow."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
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


class TurnRef(NamedTuple):
    session: SessionRecord
    turn: int | None = None  # none for the whole session
    question: int | None = None


def follow(
    writer: SourceWriter,
    drafts: Mapping[int, SessionDraft],
    *,
    moved_to: Mapping[int, int],
    emptied: Sequence[int],
) -> None:
    """`moved_to` names, for each session that a trace has left, where that went."""
    moves = [
        (TurnRef(drafts[pk].session), TurnRef(drafts[moved_to[pk]].session))
        for pk in emptied
        if pk in moved_to
    ]
    vacated: dict[tuple[int, int], deque[TurnRef]] = defaultdict(deque)
    for pk, draft in drafts.items():
        retired = set(draft.retired_ids)
        for message in draft.messages if retired else ():
            if message.get("id") in retired and message["starts_turn"]:
                goes_to = moved_to[pk] if pk in emptied and pk in moved_to else pk
                vacated[goes_to, message["digest"]].append(
                    TurnRef(draft.session, message["turn"], message["digest"])
                )
    for pk, draft in drafts.items() if vacated else ():
        for message in draft.new:
            if message["starts_turn"] and (places := vacated.get((pk, message["digest"]))):
                was, now = places.popleft(), TurnRef(draft.session, message["turn"], message["digest"])
                if was.session is not now.session or was.turn != now.turn:
                    moves.append((was, now))
    if emptied:
        # Before any dataset is locked, since a rule that holds these may be waiting for one.
        PendingSession.objects.filter(session_id__among=emptied).delete()
        SkippedItem.objects.filter(session_id__among=emptied).delete()
    if moves or emptied:
        turns_moved.send(
            Source, source_id=writer.source.pk, moves=moves, emptied={pk: moved_to.get(pk) for pk in emptied}
        )
    if emptied:
        with texts.releasing_sessions(
            writer.source.pk, sessions := Session.objects.filter(pk__among=emptied)
        ):
            sessions.delete()
        Source.objects.filter(pk=writer.source.pk).update(session_count=F("session_count") - len(emptied))
