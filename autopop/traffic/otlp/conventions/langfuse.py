"""The attributes of Langfuse's SDKs."""

from autopop.traffic.otlp.conventions.builder import SpanBuilder
from autopop.traffic.otlp.conventions.values import identifier, mapping, parsed, under
from autopop.traffic.otlp.spans import Kind
from autopop.traffic.parts import first, label

TITLE = "Langfuse"
MARKS = frozenset(
    f"langfuse.{key}"
    for key in (
        "observation.type", "observation.input", "observation.output", "trace.input", "trace.output",
        "trace.tags", "trace.metadata", "trace.name", "session.id", "user.id",
    )
)  # fmt: skip

_KINDS: dict[str, Kind] = {
    "generation": "model", "agent": "agent", "chain": "agent", "tool": "tool", "retriever": "retriever",
    "guardrail": "guardrail", "evaluator": "guardrail", "embedding": "other", "event": "other",
}  # fmt: skip


def read(found: SpanBuilder) -> None:
    own, reading = under(found.attributes, "langfuse."), found.reading
    found.set_kind(_KINDS.get(label(own.get("observation.type")).lower()))
    found.set_free_form(own.get("observation.input"), own.get("observation.output"))
    if found.kind in (None, "agent"):
        found.set_free_form(own.get("trace.input"), own.get("trace.output"))
    reading.session_id = identifier(own.get("session.id")) or reading.session_id
    reading.user = label(own.get("user.id")) or reading.user
    found.set_model(own.get("observation.model.name"))
    usage = mapping(own.get("observation.usage_details"))
    found.set_tokens(None, None, first(usage, "total", "total_tokens"))
    found.set_tokens(
        first(usage, "input", "input_tokens", "prompt_tokens"),
        first(usage, "output", "output_tokens", "completion_tokens"),
    )
    found.add_tags(own.get("trace.tags"))
    for key in ("trace.metadata", "observation.metadata"):
        flattened = {name: parsed(value) for name, value in under(own, f"{key}.").items()}
        found.add_metadata(mapping(own.get(key)) | flattened)
    found.add_metadata({key: own[key] for key in ("environment", "release", "version") if key in own})
    if own.get("observation.level") == "ERROR" and not reading.error:
        reading.error = label(own.get("observation.status_message")) or "The span failed."
