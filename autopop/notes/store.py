"""Saves and deletes notes. A write marks the note's session as changed, so that rules read it again.

Locks are taken in the usual order: the team if the note has failure modes, its source, and its dataset.
"""

from collections.abc import Collection, Iterable
from functools import partial

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet

from autopop.models import Dataset, FailureMode, Note, Review, Row, RowState, Session, Source, Team
from autopop.notes import failure_modes as modes
from autopop.teams import audit
from autopop.text import jsontext, personal_data
from autopop.traffic.store import mark_changed

MAX_LENGTH = 10_000


@transaction.atomic
def add_session_note(
    session: Session, *, text: str, position: int | None = None, failure_modes: Iterable[str] = ()
) -> Note:
    """Its author is the request's user or key. Failure modes that the team lacks are created."""
    source = session.source
    note = Note(team=source.team, source=source, session=session, position=position, text=_clean(text))
    chosen = modes.get_or_create(source.team, failure_modes)
    Source.objects.lock(source.pk)
    if not Session.objects.filter(pk=session.pk).exists():
        raise ValidationError({"session": "This session has been deleted."})
    if position is not None:
        message = session.messages.filter(retired=False, position=position)
        note.turn = message.values_list("turn", flat=True).first()
        if note.turn is None:
            raise ValidationError({"position": f"This session has no message at position {position}."})
    return _create(note, chosen)


@transaction.atomic
def add_row_note(row: Row, *, text: str, failure_modes: Iterable[str] = ()) -> Note:
    """The text is masked as the row's dataset masks its cells."""
    text, team = _clean(text), row.dataset.team
    chosen = modes.get_or_create(team, failure_modes)
    Source.objects.filter(sessions=row.session_id or 0).lock_all()
    dataset = Dataset.objects.locked().get(pk=row.dataset_id)
    found = Row.objects.filter(pk=row.pk, state=RowState.CURRENT)
    if not (origin := found.values_list("session__source", "session", "turn").first()):
        raise ValidationError({"row": f"Row {row.pk} is no longer in this dataset."})
    note = Note(team=team, dataset=dataset, row=row, text=personal_data.mask(text, dataset.masks))
    note.source_id, note.session_id, note.turn = origin
    return _create(note, chosen)


@transaction.atomic
def edit_note(note: Note, *, text: str | None = None, failure_modes: Iterable[str] | None = None) -> Note:
    """Changes what is given. A review's note changes in the review too."""
    chosen = None if failure_modes is None else modes.get_or_create(note.team, failure_modes)
    stored = _lock(Note.objects.filter(pk=note.pk)).first()
    if stored is None:
        raise ValidationError({"note": "This note has been deleted."})
    if text is not None:
        stored.text = personal_data.mask(_clean(text), stored.dataset.masks if stored.dataset else ())
        stored.save(update_fields=["text"])
        Review.objects.filter(pk=stored.review_id or 0).update(note=stored.text)
    if chosen is not None:
        stored.failure_modes.set(chosen)
    return stored


@transaction.atomic
def delete_note(note: Note) -> None:
    """A review keeps its verdict, and loses the note."""
    _lock(Note.objects.filter(pk=note.pk)).delete()
    Review.objects.filter(pk=note.review_id or 0).update(note="")


@transaction.atomic
def set_failure_mode(mode: FailureMode, note_ids: Collection[int], *, is_on: bool = True) -> None:
    """Puts the mode on these notes of its team, or takes it off them."""
    Team.objects.filter(pk=mode.team_id).lock_all()
    notes = _lock(Note.objects.filter(team=mode.team_id, pk__among=note_ids)).values_list("pk", flat=True)
    (mode.notes.add if is_on else mode.notes.remove)(*notes)


def follow_reviews(dataset: Dataset, texts: dict[int, str]) -> None:
    """Makes the notes of these reviews have these texts, by review id. The caller locks the dataset.

    A note keeps its failure modes when its review is replaced, and is deleted when its text is empty.
    """
    stored = {note.review_id: note for note in Note.objects.filter(review_id__among=texts)}
    changed = [note for pk, note in stored.items() if pk and note.text != texts[pk]]
    for note in changed:
        note.text = texts[note.review_id or 0]
    Note.objects.bulk_update(changed, ["text"], batch_size=1000)
    Note.objects.filter(pk__in=[note.pk for note in changed if not note.text]).delete()
    fresh = Review.objects.filter(pk__in=[pk for pk, text in texts.items() if text and pk not in stored])
    origin = ("row__session__source", "row__session", "row__turn")
    new = []
    for pk, row_id, reviewer, replay, *place in fresh.values_list("pk", "row", "reviewer", "replay", *origin):
        note = Note(team_id=dataset.team_id, dataset=dataset, row_id=row_id, review_id=pk)
        note.author, note.text = reviewer, texts[pk]
        if replay is None:  # A replay's answer is no part of the session.
            note.source_id, note.session_id, note.turn = place
        new.append(note)
    Note.objects.bulk_create(new, batch_size=1000)
    if sessions := [(note.source_id, note.session_id) for note in changed + new]:
        # A source cannot be locked after a dataset, so this waits for the commit.
        transaction.on_commit(partial(mark_changed, sessions))


def _create(note: Note, chosen: list[FailureMode]) -> Note:
    note.author = audit.current_actor()[1]
    note.save()
    note.failure_modes.add(*chosen)
    mark_changed([(note.source_id, note.session_id)])
    return note


def _lock(notes: QuerySet[Note]) -> QuerySet[Note]:
    """Marks the notes' sessions as changed, which locks their sources, and then locks their datasets."""
    mark_changed(notes.values_list("source", "session"))
    Dataset.objects.filter(pk__in=notes.values("dataset")).lock_all()
    return notes


def _clean(text: str) -> str:
    text = jsontext.storable(text).replace("\r\n", "\n").strip()
    if not text:
        raise ValidationError({"text": "Write the note."})
    if len(text) > MAX_LENGTH:
        raise ValidationError({"text": f"A note takes up to {MAX_LENGTH:,} characters."})
    return text
