"""The OpenAI Agents SDK, as Logfire traces it. Its attributes have plain names, such as `input`."""

from autopop.traffic.otlp.conventions import genai, genai_events
from autopop.traffic.otlp.conventions.common.attribute_values import as_dict, parsed
from autopop.traffic.otlp.conventions.common.span_builder import SpanBuilder
from autopop.traffic.otlp.spans import Attributes, SpanKind
from autopop.traffic.parts import short_text

TITLE = "OpenAI Agents through Logfire"

# A span's kind, by how its message template begins.
_KINDS: dict[str, SpanKind] = {
    "OpenAI Agents trace": "agent", "Agent run: {name": "agent", "Task: ": "agent", "Turn {turn}": "agent",
    "Responses API": "model", "Chat completion with {gen_ai": "model", "Function: {name}": "tool",
    "Guardrail {name": "guardrail", "Handoff: {from_agent}": "other", "MCP: list tools": "other",
}  # fmt: skip


def kind_of(attributes: Attributes) -> SpanKind | None:
    """None if the span is not one of this SDK's."""
    if "logfire.msg_template" not in attributes:
        return None
    template = short_text(attributes["logfire.msg_template"])
    if template.startswith("Task: ") and "sdk_span_type" not in attributes:
        return None  # an app may well name a span of its own in this way
    if "request_data" in attributes and template.startswith("Responses API with {request_data"):
        return None  # Logfire's span for the OpenAI client
    return next((kind for start, kind in _KINDS.items() if template.startswith(start)), None)


def read(builder: SpanBuilder, kind: SpanKind) -> None:
    get = builder.get_json
    builder.add_convention(TITLE)
    builder.set_kind(kind)
    builder.set_ids(builder.get("session.id") or get("group_id"))
    builder.add_metadata(as_dict(get("metadata")))
    if kind == "tool":
        builder.set_call(name=get("name"), arguments=get("input"), result=get("output"))
    elif kind == "model":
        genai.read(builder)
        genai_events.read_list(builder, get("events"))
        builder.set_free_form(get("input") or get("raw_input"), get("output") or get("response"))
        builder.read_response({"usage": parsed(get("usage"))})
