"""Parses a span by each tracing convention that it follows. Each module here reads one convention."""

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

# A convention reads the spans that have one of its MARKER_KEYS, and the first to set a value wins. LangSmith
# and LiveKit precede GenAI, because they send its attributes too and their own are more exact. Conventions
# that may have only free-form input and output come last.
_CONVENTIONS = (
    langsmith, livekit, genai, vercel, adk, pydantic_ai, openllmetry, openinference, langfuse, mlflow,
)  # fmt: skip
_MARKER_KEYS = frozenset().union(*(convention.MARKER_KEYS for convention in _CONVENTIONS))


def read(raw: RawSpan) -> ParsedSpan | None:
    """Returns None for Logfire's placeholder of a running span, and for an unrelated log record."""
    attributes = raw.events[0].attributes if raw.is_log else raw.attributes
    if attributes.get("logfire.span_type") == "pending_span":
        return None
    builder = SpanBuilder(raw, attributes)
    if kind := openai_agents.kind_of(attributes):
        openai_agents.read(builder, kind)
        return builder.finish()
    if raw.events:
        genai_events.read(builder)
    if keys := _MARKER_KEYS.intersection(attributes):
        for convention in _conventions_with(keys):
            builder.add_convention(convention.TITLE)
            convention.read(builder)
    span = builder.finish()
    is_useful = span.inputs or span.outputs or span.problems or span.session_id or span.tokens or span.cost
    return span if is_useful or not raw.is_log else None


@lru_cache(maxsize=256)
def _conventions_with(keys: frozenset[str]) -> list[ModuleType]:
    return [convention for convention in _CONVENTIONS if not keys.isdisjoint(convention.MARKER_KEYS)]
