"""LiveKit Agents. One trace lasts for a whole call, and has a span for each turn."""

from typing import Any

from autopop.traffic.otlp.conventions.common import free_form, usage
from autopop.traffic.otlp.conventions.common.attribute_values import as_dict, identifier, parsed, with_prefix
from autopop.traffic.otlp.conventions.common.span_builder import SpanBuilder
from autopop.traffic.parts import first_present, short_text

TITLE = "LiveKit Agents"
# Newer releases put `pii.` before the attributes that hold personal data.
MARKER_KEYS = frozenset(
    f"{prefix}{key}"
    for prefix in ("lk.", "lk.pii.")
    for key in (
        "user_input", "user_transcript", "response.text", "response.function_calls", "chat_ctx", "room_name",
        "function_tool.name", "llm_metrics", "realtime_model_metrics", "participant_identity",
    )
)  # fmt: skip

_ITEM_TYPES = (None, "message", "function_call", "function_call_output")


def read(builder: SpanBuilder) -> None:
    fields = {
        key.removeprefix("pii."): value for key, value in with_prefix(builder.attributes, "lk.").items()
    }
    span = builder.span
    span.fallback_session_id = identifier(fields.get("room_name"))
    builder.set_ids(user=builder.get("user.id") or fields.get("participant_identity"))
    if metrics := as_dict(first_present(fields, "llm_metrics", "realtime_model_metrics")):
        builder.set_usage(usage.from_object(metrics))
        builder.set_response_id(metrics.get("request_id"))
        builder.set_model(
            builder.get("gen_ai.request.model") or as_dict(metrics.get("metadata")).get("model_name")
        )

    reply = fields.get("response.text"), parsed(fields.get("response.function_calls"))
    question = first_present(fields, "user_input", "user_transcript")
    if span.name == "eou_detection" or any(key.startswith("eou.prob") for key in fields):
        builder.set_kind("other")  # it reads the chat only to judge whether the user has finished speaking
    elif "function_tool.name" in fields:
        tool = with_prefix(fields, "function_tool.").get
        builder.set_kind("tool")
        builder.set_call(name=tool("name"), id=tool("id"), arguments=tool("arguments"), result=tool("output"))
        if tool("is_error") is True and not span.error:
            span.error = short_text(tool("output")) or "The tool failed."
    elif question is not None or ("response.text" in fields and "chat_ctx" not in fields):
        builder.set_kind("agent")
        builder.system = fields.get("instructions")
        builder.set_inputs(question and free_form.as_message("user", question))
        builder.set_reply(*reply)
        span.is_turn = span.name != "llm_node" and bool(span.inputs or span.outputs)
    elif "chat_ctx" in fields:
        builder.set_kind("model")
        builder.set_inputs(_chat_items(fields["chat_ctx"]))
        builder.set_reply(*reply)
    elif "llm_metrics" in fields:
        builder.set_kind("model")


def _chat_items(context: Any) -> Any:
    """The messages, calls and results, without records of handoffs and changes of settings."""
    items = as_dict(context).get("items", parsed(context))
    if not isinstance(items, list):
        return items
    return [item for item in items if not isinstance(item, dict) or item.get("type") in _ITEM_TYPES]
