"""Keeps notes with their turns, when a late span moves these to another session or position."""

from collections.abc import Mapping, Sequence

from autopop.models import Message, Note
from autopop.traffic.moves import TurnRef


def move_notes(moves: Sequence[tuple[TurnRef, TurnRef]], emptied: Mapping[int, int | None]) -> None:
    """Handle `turns_moved`, after the rows have moved."""
    by_place = {(old.session["id"], old.turn): (old, new) for old, new in moves}
    sessions = {*emptied, *(session for session, _ in by_place)}
    notes = list(Note.objects.filter(session_id__among=sessions).select_related("row"))
    for note in notes:
        assert note.session_id is not None
        if note.row:
            note.session_id, note.turn = note.row.session_id, note.row.turn
            if note.session_id is None or note.session_id in emptied:
                note.source_id = note.session_id = None
        elif note.position is not None and (move := by_place.get((note.session_id, note.turn))):
            old, new = move
            note.position += _first_position(new) - _first_position(old)
            note.session_id, note.turn = new.session["id"], new.turn
        elif merged_into := emptied.get(note.session_id):
            note.session_id, note.turn, note.position = merged_into, None, None
    Note.objects.bulk_update(notes, ["source", "session", "turn", "position"], batch_size=1000)


def _first_position(turn: TurnRef) -> int:
    """The place that a turn has left still has its messages, which are retired."""
    assert turn.turn is not None
    assert turn.question is not None
    starts = Message.objects.filter(session=turn.session["id"], turn=turn.turn, starts_turn=True)
    return starts.filter(digest=turn.question).values_list("position", flat=True).latest("pk")
