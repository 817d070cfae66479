"""A span as it came, and what a convention reads from it."""

from typing import Any, Literal

import msgspec

from autopop.traffic.messages import ParsedMessage

Attributes = dict[str, Any]  # plain JSON values, safe to store


class SpanEvent(msgspec.Struct, gc=False):
    name: str
    time: int  # in nanoseconds, as are all times here
    attributes: Attributes
    body: Any = None


class RawSpan(msgspec.Struct, gc=False):
    """A log record comes as a span that holds it as its only event, with `is_log` set."""

    trace_id: str  # lower-case hex
    span_id: str
    parent_id: str  # empty for a root
    name: str
    start: int
    end: int
    attributes: Attributes
    resource: Attributes
    events: list[SpanEvent] = []
    error: str = ""  # set if its status is an error
    dropped_attributes: int = 0
    is_log: bool = False
    scope: str = ""  # the name of the library that made it


# A model span is one call of a model. An agent span wraps a whole piece of work, such as a turn.
SpanKind = Literal["model", "agent", "tool", "retriever", "guardrail", "other"]


class ParsedSpan(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One span in the terms that all conventions share. Log records add theirs to their span's."""

    span_id: str
    start: int
    end: int
    parent_id: str = ""
    name: str = ""
    is_log: bool = False
    kind: SpanKind = "other"

    # Of a tool span: the assistant's message that holds the call, and the tool's result.
    inputs: list[ParsedMessage] = []
    outputs: list[ParsedMessage] = []
    documents: list[Any] = []

    session_id: str = ""
    user: str = ""
    tags: list[str] = []
    metadata: dict[str, Any] = {}
    model: str = ""
    tokens: int | None = None  # input and output together
    input_tokens: int | None = None  # with those that were read from or written to a cache
    output_tokens: int | None = None  # with those spent on reasoning
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost: float | None = None
    error: str = ""

    conventions: list[str] = []  # their titles
    problems: list[str] = []  # sentences from a fixed set, with no text of the span's

    # Spans are stored by the order of their fields, so new fields go at the end and have a default.
    response_id: str = ""  # the provider's id of a model's response
    has_raw_output: bool = False  # the output is data or a stream, so a model call's text is a better answer
    is_resume: bool = False  # its input is the user's reply to a paused run
    is_turn: bool = False  # it is part of exactly one turn, in a trace that lasts for a whole session
    fallback_session_id: str = ""  # used only if no span of the trace has a session id
    sender: str = ""  # the tracing library, kept only if the span may be at fault
    attribute_names: list[str] = []  # a sample, likewise
