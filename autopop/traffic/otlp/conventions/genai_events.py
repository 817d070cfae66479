"""OpenTelemetry's GenAI conventions, with the messages in span events or log records."""

from typing import Any

from autopop.traffic.otlp import problems
from autopop.traffic.otlp.conventions import genai
from autopop.traffic.otlp.conventions.common.attribute_values import as_dict, count, parsed
from autopop.traffic.otlp.conventions.common.span_builder import SpanBuilder
from autopop.traffic.parts import as_parts, first_present, short_text
from autopop.traffic.records import Role

TITLE = "OpenTelemetry GenAI events"

_ROLES: dict[str, Role] = {
    "gen_ai.system.message": "system", "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant", "gen_ai.tool.message": "tool", "gen_ai.choice": "assistant",
    "gen_ai.developer.message": "system",
}  # fmt: skip


def read(builder: SpanBuilder) -> None:
    events = [event for event in builder.raw.events if event.name.startswith("gen_ai.")]
    if not events:
        return
    builder.add_convention(TITLE)
    genai.read(builder)
    for event in events:
        genai.read_message_attributes(builder, event.attributes)
        genai.read_usage(builder, event.attributes)
        builder.set_inputs(event.attributes.get("gen_ai.prompt"))
        builder.set_outputs(event.attributes.get("gen_ai.completion"))
    bodies = [
        (event.name, event.attributes | as_dict(event.body or event.attributes.get("gen_ai.event.content")))
        for event in events
    ]
    if builder.kind == "tool":
        for name, body in bodies:
            if name == "gen_ai.choice":
                builder.set_call(result=body.get("message"))
            elif name == "gen_ai.tool.message":
                builder.set_call(arguments=body.get("content"))
        return
    _read_bodies(builder, bodies)
    if builder.span.inputs or builder.span.outputs:
        builder.set_kind("model")


def read_list(builder: SpanBuilder, value: Any) -> None:
    """Read the events that Logfire puts into one attribute, as a JSON list."""
    if not isinstance(bodies := parsed(value), list):
        builder.set_inputs(value)
        return
    events = [(short_text(body.get("event.name")), body) for body in map(as_dict, bodies)]
    _read_bodies(builder, events)
    span = builder.span
    if builder.kind == "model" and not (span.outputs or span.error):
        # With no choice event, the assistant's messages at the end are the reply.
        end = len(span.inputs)
        while end and span.inputs[end - 1].role == "assistant":
            end -= 1
        span.inputs, span.outputs = span.inputs[:end], span.inputs[end:]


def _read_bodies(builder: SpanBuilder, events: list[tuple[str, dict[str, Any]]]) -> None:
    """Read events of one message each, given as their names and bodies."""
    inputs: list[dict[str, Any]] = []
    outputs: list[dict[str, Any]] = []
    for name, body in events:
        is_choice = name == "gen_ai.choice"
        if name not in _ROLES or (is_choice and count(body.get("index"))):
            continue
        if is_choice:
            reply = body.get("message")
            fields = as_dict(reply)
            body = body | (fields if "role" in fields or isinstance(reply, dict) else {"content": reply})
        message = {
            "role": _ROLES[name],
            "content": as_parts(body.get("content")),
            "tool_calls": parsed(body.get("tool_calls")),
            "tool_call_id": first_present(body, "tool_call_id", "id"),
            "refusal": body.get("refusal"),
            "audio": body.get("audio"),
        }
        if message["content"] is not None or message["tool_calls"] or message["refusal"] or message["audio"]:
            (outputs if is_choice else inputs).append(message)
        elif name == "gen_ai.user.message":
            builder.add_problem(problems.NO_CONTENT)
    builder.set_inputs(inputs)
    builder.set_outputs(outputs)
