"""LangSmith's OpenTelemetry export, which traces LangChain and LangGraph."""

import base64
from contextlib import suppress
from typing import Any

from autopop.text import jsontext
from autopop.traffic.otlp.conventions import genai
from autopop.traffic.otlp.conventions.common.attribute_values import parsed, with_prefix
from autopop.traffic.otlp.conventions.common.span_builder import SpanBuilder
from autopop.traffic.otlp.spans import SpanKind
from autopop.traffic.parts import short_text

TITLE = "LangSmith"
# `langsmith.trace.session_id` is not among these, because it names the LangSmith project.
_SESSION_KEYS = ("thread_id", "session_id", "conversation_id")
MARKER_KEYS = frozenset({"langsmith.span.kind", *(f"langsmith.metadata.{key}" for key in _SESSION_KEYS)})

_KINDS: dict[str, SpanKind] = {
    "llm": "model", "chain": "agent", "tool": "tool", "retriever": "retriever",
    "embedding": "other", "prompt": "other", "parser": "other",
}  # fmt: skip
# LangSmith and LangChain add these themselves.
_INTERNAL_KEYS = (
    "LANGSMITH_", "LANGCHAIN_", "OTEL_", "revision_id",
    "usage_metadata", "tool_call_id", "invocation_params",
)  # fmt: skip
_INTERNAL_TAGS = ("seq:step:", "graph:step:", "map:key:", "langsmith:")


def read(builder: SpanBuilder) -> None:
    get, metadata = builder.get, with_prefix(builder.attributes, "langsmith.metadata.")
    builder.set_kind(_KINDS.get(short_text(get("langsmith.span.kind")).lower()))
    # A chain's token counts are only copied from a message that passed through it.
    builder.ignores_usage = builder.kind not in ("model", None)
    genai.read_usage(builder)
    builder.set_model(metadata.get("ls_model_name"))
    output = _payload(get("gen_ai.completion"))
    if builder.kind in ("tool", "retriever"):
        builder.set_call(name=get("gen_ai.tool.name", "langsmith.trace.name"))
        match parsed(output):
            case ({"output": value} | {"outputs": value} | {"documents": value}) as whole if len(whole) == 1:
                output = value
    if builder.kind and "gen_ai.input.messages" not in builder.attributes:
        builder.set_free_form(_payload(get("gen_ai.prompt")), output)

    for key in _SESSION_KEYS:
        builder.set_ids(metadata.pop(key, None))
    builder.set_ids(user=metadata.pop("user_id", None))
    if builder.kind != "model":  # a model's metadata has its settings too
        builder.add_metadata({k: v for k, v in metadata.items() if not k.startswith(_INTERNAL_KEYS)})
    tags = parsed(get("langsmith.span.tags"))
    tags = tags if isinstance(tags, list) else short_text(tags).split(",")
    builder.add_tags(
        [tag for each in tags if not (tag := short_text(each).strip()).startswith(_INTERNAL_TAGS)]
    )


def _payload(value: Any) -> Any:
    """Older releases send the JSON as bytes, which reach this code in base64."""
    if isinstance(value, str) and value.startswith("eyJ"):
        with suppress(ValueError):
            return jsontext.parse(base64.b64decode(value, validate=True))
    return value
