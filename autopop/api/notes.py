"""Endpoints for notes and failure modes. The one that writes a note on a session is in `sessions.py`."""

from datetime import datetime
from typing import Annotated

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import Http404
from pydantic import Field

from autopop.api.base import OPTIONAL, Body, Listing, Out, PageQuery, Request, Router, find
from autopop.api.datasets import find_dataset
from autopop.api.sources import find_source
from autopop.models import Dataset, FailureMode, Note
from autopop.models.notes import NoteQuerySet
from autopop.notes import failure_modes, store
from autopop.teams import flags
from autopop.text import jsontext

router = Router("Notes", flag=None)
rows_router = Router("Notes", flag=flags.EVALUATIONS)

MOST_NESTED = 200

ModeNames = Annotated[list[str], Field(description="Names. A failure mode that the team lacks is created.")]


class NewNote(Body):
    text: str
    failure_modes: ModeNames = []


class NoteChange(Body):
    text: str = OPTIONAL
    failure_modes: ModeNames = OPTIONAL


class NoteOut(Out):
    id: int
    text: str
    failure_modes: list[str]
    author: str
    source: str | None
    session_id: str | None
    position: Annotated[int | None, Field(description="That of the message that it is about, from 0.")]
    dataset: str | None
    row_id: int | None
    review_id: Annotated[int | None, Field(description="The review whose note it is.")]
    created_at: datetime


NewestNotes = Annotated[list[NoteOut], Field(description=f"The newest {MOST_NESTED}, the oldest first.")]


class NewFailureMode(Body):
    name: str = Field(examples=["Wrong refund amount"])
    description: str = ""


class FailureModeChange(Body):
    name: str = OPTIONAL
    description: str = OPTIONAL


class FailureModeOut(Out):
    id: int
    name: str
    description: str
    count: Annotated[int, Field(description="How many notes have it.")]
    created_at: datetime


def _show(note: Note) -> NoteOut:
    """The note comes from `for_display`."""
    return NoteOut.of(
        note,
        failure_modes=note.mode_names,
        source=note.source and note.source.name,
        session_id=vars(note)["session_name"],
        dataset=note.dataset and note.dataset.name,
    )


def show_newest(notes: NoteQuerySet, *, masked_for: Dataset | None = None) -> list[NoteOut]:
    newest = list(notes.for_display().order_by("-id")[:MOST_NESTED])
    return [_show(note.masked_for(masked_for) if masked_for else note) for note in reversed(newest)]


def _notes(request: Request) -> QuerySet[Note]:
    return Note.objects.filter(team=request.auth).for_display()


def _find_mode(request: Request, name: str) -> FailureMode:
    if mode := failure_modes.find(request.auth, name):
        return mode
    raise Http404("failure mode", f"There is no failure mode “{name}”. List the failure modes to find it.")


def _show_mode(mode: FailureMode) -> FailureModeOut:
    return FailureModeOut.of(mode, count=mode.notes.count())


@router.get("/notes", response=Listing[NoteOut])
def list_notes(
    request: Request,
    pagination: PageQuery,
    q: str | None = None,
    failure_mode: str | None = None,
    source: str | None = None,
    session: str | None = None,
    dataset: str | None = None,
) -> Listing[NoteOut]:
    """The newest comes first, and reviews' notes are among them. `q` is text in the note, in any case."""
    notes = _notes(request)
    if q is not None:
        notes = notes.filter(text__icontains=jsontext.storable(q))
    if failure_mode is not None:
        notes = notes.filter(failure_modes=_find_mode(request, failure_mode))
    if source is not None:
        notes = notes.filter(source=find_source(request, source))
    if session is not None:
        if source is None:
            raise ValidationError({"source": "Give the session's source too."})
        notes = notes.filter(session__external_id=jsontext.storable(session))
    if dataset is not None:
        notes = notes.filter(dataset=find_dataset(request, dataset))
    return pagination.listing(notes, _show, order=["-id"])


@router.get("/notes/{int:note}", response=NoteOut)
def read_note(request: Request, note: int) -> NoteOut:
    return _show(find(_notes(request), "note", pk=note))


@router.patch("/notes/{int:note}", response=NoteOut)
def update_note(request: Request, note: int, body: NoteChange) -> NoteOut:
    """`failure_modes` replaces those that it has."""
    store.edit_note(find(_notes(request), "note", pk=note), text=body.text, failure_modes=body.failure_modes)
    return read_note(request, note)


@router.delete("/notes/{int:note}", response={204: None})
def delete_note(request: Request, note: int) -> None:
    store.delete_note(find(_notes(request), "note", pk=note))


@rows_router.get("/datasets/{dataset}/rows/{int:row}/notes", response=Listing[NoteOut])
def list_row_notes(request: Request, dataset: str, row: int, pagination: PageQuery) -> Listing[NoteOut]:
    """The row's own notes and its conversation's, the oldest first, masked as the dataset is."""
    found = find_dataset(request, dataset)
    notes = Note.objects.of_row(find(found.current_rows(), "row", pk=row)).for_display()
    return pagination.listing(notes, lambda note: _show(note.masked_for(found)))


@rows_router.post("/datasets/{dataset}/rows/{int:row}/notes", response={201: NoteOut})
def create_row_note(request: Request, dataset: str, row: int, body: NewNote) -> NoteOut:
    found = find(find_dataset(request, dataset).current_rows(), "row", pk=row)
    return read_note(request, store.add_row_note(found, text=body.text, failure_modes=body.failure_modes).pk)


@router.get("/failure-modes", response=Listing[FailureModeOut])
def list_failure_modes(request: Request, pagination: PageQuery) -> Listing[FailureModeOut]:
    return pagination.listing(FailureMode.objects.filter(team=request.auth).counted(), FailureModeOut.of)


@router.post("/failure-modes", response={201: FailureModeOut})
def create_failure_mode(request: Request, body: NewFailureMode) -> FailureModeOut:
    return _show_mode(failure_modes.save_failure_mode(body.apply_to(FailureMode(team=request.auth))))


@router.get("/failure-modes/{failure_mode}", response=FailureModeOut)
def read_failure_mode(request: Request, failure_mode: str) -> FailureModeOut:
    return _show_mode(_find_mode(request, failure_mode))


@router.patch("/failure-modes/{failure_mode}", response=FailureModeOut)
def update_failure_mode(request: Request, failure_mode: str, body: FailureModeChange) -> FailureModeOut:
    """A new name is also written into the filters of the rules that name the failure mode."""
    return _show_mode(failure_modes.save_failure_mode(body.apply_to(_find_mode(request, failure_mode))))


@router.delete("/failure-modes/{failure_mode}", response={204: None})
def delete_failure_mode(request: Request, failure_mode: str) -> None:
    """Its notes stay. It is refused while a rule names it."""
    failure_modes.delete_failure_mode(_find_mode(request, failure_mode))
