"""Traceloop's OpenLLMetry."""

from typing import Any

from autopop.traffic.otlp.conventions import genai
from autopop.traffic.otlp.conventions.common.attribute_values import indexed, with_prefix
from autopop.traffic.otlp.conventions.common.span_builder import SpanBuilder
from autopop.traffic.otlp.spans import Attributes, SpanKind
from autopop.traffic.parts import as_parts, short_text

TITLE = "OpenLLMetry"
MARKER_KEYS = frozenset(
    {
        "llm.request.type", "traceloop.span.kind", "gen_ai.prompt.0.content", "gen_ai.completion.0.content",
        "gen_ai.completion.0.function_call.name",
        "traceloop.workflow.name", "traceloop.association.properties.session_id",
        "traceloop.association.properties.user_id",
    }
)  # fmt: skip

_KINDS: dict[str, SpanKind] = {
    "chat": "model", "completion": "model", "embedding": "other", "rerank": "other",
    "workflow": "agent", "agent": "agent", "task": "agent", "tool": "tool", "guardrail": "guardrail",
    "handoff": "other",
}  # fmt: skip


def read(builder: SpanBuilder) -> None:
    get, attributes = builder.get, builder.attributes
    inputs = _messages(attributes, "gen_ai.prompt.", "user")
    outputs = _messages(attributes, "gen_ai.completion.", "assistant")
    kind = short_text(get("llm.request.type", "traceloop.span.kind"))
    builder.set_kind(_KINDS.get(kind, "model" if inputs or outputs else None))
    builder.set_inputs(inputs)
    builder.set_outputs(outputs)
    builder.set_call(name=get("traceloop.entity.name"))
    genai.read_usage(builder)
    builder.set_free_form(get("traceloop.entity.input"), get("traceloop.entity.output"))
    properties = with_prefix(attributes, "traceloop.association.properties.")
    user = properties.pop("user_id", None) or properties.get("customer_id") or get("llm.user", "gen_ai.user")
    builder.set_ids(properties.pop("session_id", None), user)
    builder.add_metadata(properties)


def _messages(attributes: Attributes, prefix: str, role: str) -> list[dict[str, Any]]:
    return [
        {"role": role, **each, "content": as_parts(each.get("content")), "tool_calls": calls}
        for each in indexed(attributes, prefix)
        if (calls := _calls(each)) or "content" in each or "refusal" in each
    ]


def _calls(message: Attributes) -> list[Attributes]:
    calls = indexed(message, "tool_calls.") or [with_prefix(message, "function_call.")]
    return [with_prefix(call, "function.") | call for call in calls if call]
