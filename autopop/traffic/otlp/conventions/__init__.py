"""Reads a span by each tracing convention that it follows."""

from autopop.traffic.otlp.conventions import (
    adk,
    genai,
    genai_events,
    langfuse,
    openinference,
    openllmetry,
    pydantic_ai,
    vercel,
)
from autopop.traffic.otlp.conventions.builder import SpanBuilder
from autopop.traffic.otlp.spans import ParsedSpan, RawSpan

# The first to find a thing wins, so those that may have only free-form input and output come last.
_CONVENTIONS = (genai, vercel, adk, pydantic_ai, openllmetry, openinference, langfuse)
_MARKS = frozenset().union(*(convention.MARKS for convention in _CONVENTIONS))


def read(span: RawSpan) -> ParsedSpan | None:
    """None for a placeholder, and for a log record that is not about a conversation."""
    attributes = span.events[0].attributes if span.is_log else span.attributes
    if attributes.get("logfire.span_type") == "pending_span":
        return None
    found = SpanBuilder(span, attributes)
    if span.events:
        genai_events.read(found)
    if marks := _MARKS.intersection(attributes):
        for convention in _CONVENTIONS:
            if not marks.isdisjoint(convention.MARKS):
                found.follows(convention.TITLE)
                convention.read(found)
    reading = found.finish()
    if span.is_log and not (reading.inputs or reading.outputs or reading.problems or reading.session_id):
        return None
    return reading
