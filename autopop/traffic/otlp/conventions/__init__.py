"""Reads a span by each tracing convention that it follows."""

from functools import lru_cache
from types import ModuleType

from autopop.traffic.otlp.conventions import (
    adk,
    genai,
    genai_events,
    langfuse,
    langsmith,
    livekit,
    mlflow,
    openai_agents,
    openinference,
    openllmetry,
    pydantic_ai,
    vercel,
)
from autopop.traffic.otlp.conventions.common.span_builder import SpanBuilder
from autopop.traffic.otlp.spans import ParsedSpan, RawSpan

# The first to find a thing wins. LangSmith and LiveKit come before GenAI, because they also send its
# attributes, and their own say better what a span is. Those that may have only free-form input and output
# come last.
_CONVENTIONS = (
    langsmith, livekit, genai, vercel, adk, pydantic_ai, openllmetry, openinference, langfuse, mlflow,
)  # fmt: skip
_MARKS = frozenset().union(*(convention.MARKS for convention in _CONVENTIONS))


def read(raw: RawSpan) -> ParsedSpan | None:
    """None for a placeholder, and for a log record that is not about a conversation."""
    attributes = raw.events[0].attributes if raw.is_log else raw.attributes
    if attributes.get("logfire.span_type") == "pending_span":
        return None
    builder = SpanBuilder(raw, attributes)
    if kind := openai_agents.kind_of(attributes):
        openai_agents.read(builder, kind)
        return builder.finish()
    if raw.events:
        genai_events.read(builder)
    if marks := _MARKS.intersection(attributes):
        for convention in _conventions_with(marks):
            builder.add_convention(convention.TITLE)
            convention.read(builder)
    span = builder.finish()
    if raw.is_log and not (
        span.inputs or span.outputs or span.problems or span.session_id or span.tokens or span.cost
    ):
        return None
    return span


@lru_cache(maxsize=256)
def _conventions_with(marks: frozenset[str]) -> list[ModuleType]:
    return [convention for convention in _CONVENTIONS if not marks.isdisjoint(convention.MARKS)]
