"""Endpoints that store, search and read sessions, with their messages and feedback."""

import time
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import urlencode
from uuid import UUID

from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast, Length
from django.urls import register_converter
from django.urls.converters import StringConverter
from pydantic import Field, StrictInt

from autopop import filters, limits, replay_marks
from autopop.api.base import Body, Listing, Out, PageQuery, Pagination, Request, Router, find, key_scope
from autopop.api.notes import NewestNotes, NewNote, NoteOut, read_note, show_newest
from autopop.api.sources import find_source
from autopop.db import paging
from autopop.models import KeyScope, Message, MessageRole, Mode, Note, Session
from autopop.notes.store import add_session_note
from autopop.traffic.chat import ChatMessage, Feedback, Identifier, SessionUpdate, ToolCall
from autopop.traffic.otlp.trace_steps import steps_of
from autopop.traffic.store import store

router = Router("Sessions", flag=None)

ORDER = ("-started_at", "-id")
SEARCH_SECONDS = 5

FILTER_PARAMETER = {
    "in": "query",
    "name": "filter",
    "description": "Every other parameter is a condition, written `field__operator=value`. All must hold. "
    f"Fields: {', '.join(filters.FIELDS)}. Operators: {', '.join(filters.OPERATORS)}.",
    "style": "form",
    "explode": True,
    "schema": {
        "type": "object",
        "additionalProperties": {"type": "string"},
        "example": {"tags__any": "refund"},
    },
}


class AnyText(StringConverter):
    """A session's id, which may hold slashes and line breaks."""

    regex = r"[\s\S]+"

    def to_python(self, value: str) -> str:
        return value.replace("\0", "\ufffd")  # JSON bodies get the same replacement.


register_converter(AnyText, "any_text")


class SessionBatch(Body):
    sessions: list[SessionUpdate] = Field(fail_fast=True)


class MessageBatch(Body):
    messages: list[ChatMessage] = Field(fail_fast=True, description="Only the messages to append.")


class NewSessionNote(NewNote):
    position: Annotated[StrictInt, Field(ge=0, lt=2**31)] | None = Field(
        None, description="That of the message that it is about, from 0."
    )


class StoredOut(Out):
    sessions_created: int
    sessions_updated: int
    messages_added: int


class SessionOut(Out):
    id: str
    user: str
    tags: list[str]
    metadata: dict[str, Any]
    started_at: datetime
    ended: bool
    message_count: int
    turn_count: int
    topic: Annotated[int | None, Field(description="The id of its narrow topic.")]


class MessageOut(Out):
    role: MessageRole
    content: str
    tool_calls: list[ToolCall]
    tool_call_id: str
    name: str
    id: str | None
    created_at: datetime
    model: str
    tokens: int | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    latency_ms: float | None
    error: str
    tags: list[str]
    metadata: dict[str, Any] | None
    context: Any
    trace_id: UUID | None


class TranscriptOut(SessionOut):
    messages: list[MessageOut]
    feedback: list[Feedback]
    notes: NewestNotes


class StepsOut(Out):
    steps: Annotated[
        list[Any],
        Field(description="Each has a name, kind, depth, model, tokens, error, inputs and outputs."),
    ]


def show_message(message: Message) -> MessageOut:
    return MessageOut.of(message, id=message.external_id or None, tool_calls=message.tool_calls or [])


def _store(request: Request, source: str, updates: list[SessionUpdate], *, append: bool = False) -> StoredOut:
    if mark := replay_marks.mark_in(request.headers):
        for update in updates:
            update.id = replay_marks.marked(update.id, mark)
    return StoredOut.of(store(source_id=find_source(request, source).pk, updates=updates, append=append))


def _fullness(session: Any) -> float:
    return float(session["label_size"] / limits.MAX_PAGE_BYTES)


def _search(
    sessions: QuerySet[Session, Any], query: str, mode: Mode, pagination: Pagination
) -> paging.Page[Any]:
    """Scans until something matches or time is up, so that a client seldom gets an empty page."""

    def narrow(chunk: QuerySet[Session]) -> QuerySet[Session]:
        return filters.matching_sessions(query, mode=mode, among=chunk)

    cursor, deadline = pagination.cursor, time.monotonic() + SEARCH_SECONDS
    while True:
        page = paging.scan(
            sessions, narrow, order=ORDER, cursor=cursor, limit=pagination.limit, fullness=_fullness
        )
        if page.items or not (page.searched_to and page.next) or time.monotonic() > deadline:
            return page
        cursor = page.next


@router.get(
    "/sources/{source}/sessions",
    response=Listing[SessionOut],
    openapi_extra={"parameters": [FILTER_PARAMETER]},
)
def list_sessions(
    request: Request, source: str, pagination: PageQuery, mode: Mode = Mode.SESSION
) -> Listing[SessionOut]:
    """The newest comes first. A slow search may give a short or empty page, so follow `next` to the end.

    With `mode=message`, one turn must meet the whole filter.
    """
    own = {"mode", *Pagination.model_fields}
    conditions = [(name, values) for name, values in request.GET.lists() if name not in own]
    sessions = find_source(request, source).sessions.all()
    label_size = Length(Cast("metadata", TextField())) + Length(Cast("tags", TextField()))
    sized = sessions.values("id", "started_at", label_size=label_size)
    query = urlencode(conditions, doseq=True)
    page = _search(sized, query, mode, pagination) if query else pagination.page(sized, ORDER, _fullness)
    shown = Session.objects.defer("feedback").filter(pk__among=[session["id"] for session in page.items])
    items = [SessionOut.of(each, id=each.external_id, topic=each.topic_id) for each in shown.order_by(*ORDER)]
    return Listing(items, page.next)


@router.get("/sources/{source}/steps", response=StepsOut)
def read_steps(request: Request, source: str, trace_id: UUID) -> StepsOut:
    """The spans of a message's trace, inner prompts included. An unknown trace has none."""
    return StepsOut(steps_of(find_source(request, source).traces.filter(trace_id=trace_id)))


@router.post("/sources/{source}/sessions", response=StoredOut)
@key_scope(KeyScope.INGEST)
def send_sessions(request: Request, source: str, body: SessionBatch) -> StoredOut:
    """Stores all of the sessions or none. Sending the same thing again changes nothing."""
    return _store(request, source, body.sessions)


@router.post("/sources/{source}/sessions/{any_text:session}/messages", response=StoredOut)
@key_scope(KeyScope.INGEST)
def append_messages(request: Request, source: str, session: Identifier, body: MessageBatch) -> StoredOut:
    """Makes the session if it is new. A message whose `id` the session already has is left out."""
    update = SessionUpdate(id=session, messages=body.messages)
    return _store(request, source, [update], append=True)


@router.post("/sources/{source}/sessions/{any_text:session}/feedback", response=StoredOut)
@key_scope(KeyScope.INGEST)
def send_feedback(request: Request, source: str, session: Identifier, body: Feedback) -> StoredOut:
    """Adds feedback to a session or a message, even before it arrives. Repeating it changes nothing."""
    update = SessionUpdate(id=session, feedback=[body])
    return _store(request, source, [update])


@router.post("/sources/{source}/sessions/{any_text:session}/notes", response={201: NoteOut})
def create_session_note(request: Request, source: str, session: str, body: NewSessionNote) -> NoteOut:
    """Writes a note on the session, or on one of its messages."""
    found = find(find_source(request, source).sessions.all(), "session", external_id=session)
    return read_note(request, add_session_note(found, **body.model_dump()).pk)


@router.get(
    "/sources/{source}/sessions/{any_text:session}/notes", response=TranscriptOut, include_in_schema=False
)
def read_session_whose_id_ends_in_notes(request: Request, source: str, session: str) -> TranscriptOut:
    return read_session(request, source, f"{session}/notes")


@router.get(
    "/sources/{source}/sessions/{any_text:session}/feedback", response=TranscriptOut, include_in_schema=False
)
def read_session_whose_id_ends_in_feedback(request: Request, source: str, session: str) -> TranscriptOut:
    return read_session(request, source, f"{session}/feedback")


@router.get(
    "/sources/{source}/sessions/{any_text:session}/messages", response=TranscriptOut, include_in_schema=False
)
def read_session_whose_id_ends_in_messages(request: Request, source: str, session: str) -> TranscriptOut:
    return read_session(request, source, f"{session}/messages")


@router.get("/sources/{source}/sessions/{any_text:session}", response=TranscriptOut)
def read_session(request: Request, source: str, session: str) -> TranscriptOut:
    found = find(find_source(request, source).sessions.all(), "session", external_id=session)
    messages = [show_message(message) for message in found.transcript()]
    notes = show_newest(Note.objects.filter(session=found))
    return TranscriptOut.of(found, id=found.external_id, topic=found.topic_id, messages=messages, notes=notes)
