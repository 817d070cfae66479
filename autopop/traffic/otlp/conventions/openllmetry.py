"""Traceloop's OpenLLMetry."""

from typing import Any

from autopop.traffic.otlp.conventions import genai
from autopop.traffic.otlp.conventions.builder import SpanBuilder
from autopop.traffic.otlp.conventions.values import indexed, under
from autopop.traffic.otlp.spans import Attributes, Kind
from autopop.traffic.parts import as_parts, label

TITLE = "OpenLLMetry"
MARKS = frozenset(
    {
        "llm.request.type", "traceloop.span.kind", "gen_ai.prompt.0.content", "gen_ai.completion.0.content",
        "traceloop.workflow.name", "traceloop.association.properties.session_id",
        "traceloop.association.properties.user_id",
    }
)  # fmt: skip

_KINDS: dict[str, Kind] = {
    "chat": "model", "completion": "model", "embedding": "other", "rerank": "other",
    "workflow": "agent", "agent": "agent", "task": "agent", "tool": "tool", "guardrail": "guardrail",
}  # fmt: skip


def read(found: SpanBuilder) -> None:
    get, attributes = found.get, found.attributes
    inputs = _messages(attributes, "gen_ai.prompt.", "user")
    outputs = _messages(attributes, "gen_ai.completion.", "assistant")
    kind = label(get("llm.request.type", "traceloop.span.kind"))
    found.set_kind(_KINDS.get(kind, "model" if inputs or outputs else None))
    found.set_inputs(inputs)
    found.set_outputs(outputs)
    found.set_call(name=get("traceloop.entity.name"))
    found.set_free_form(get("traceloop.entity.input"), get("traceloop.entity.output"))
    genai.read_usage(found)
    found.set_tokens(None, None, get("llm.usage.total_tokens"))
    properties = under(attributes, "traceloop.association.properties.")
    user = properties.pop("user_id", None) or properties.get("customer_id") or get("llm.user", "gen_ai.user")
    found.set_ids(properties.pop("session_id", None), user)
    found.add_metadata(properties)


def _messages(attributes: Attributes, prefix: str, role: str) -> list[dict[str, Any]]:
    return [
        {"role": role, **each, "content": as_parts(each.get("content")), "tool_calls": calls}
        for each in indexed(attributes, prefix)
        if ((calls := indexed(each, "tool_calls.")) or "content" in each) and each.get("role") != "thinking"
    ]
