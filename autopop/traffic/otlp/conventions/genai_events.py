"""OpenTelemetry's GenAI conventions, with the messages in span events or log records."""

from typing import Any

from autopop.traffic.messages import Role
from autopop.traffic.otlp.conventions import genai, problems
from autopop.traffic.otlp.conventions.builder import SpanBuilder
from autopop.traffic.otlp.conventions.values import count, mapping, parsed
from autopop.traffic.parts import as_parts, first

TITLE = "OpenTelemetry GenAI events"

_ROLES: dict[str, Role] = {
    "gen_ai.system.message": "system", "gen_ai.user.message": "user",
    "gen_ai.assistant.message": "assistant", "gen_ai.tool.message": "tool", "gen_ai.choice": "assistant",
}  # fmt: skip


def read(found: SpanBuilder) -> None:
    events = [event for event in found.span.events if event.name.startswith("gen_ai.")]
    if not events:
        return
    found.follows(TITLE)
    genai.read(found)
    for event in events:
        genai.read_exchange(found, event.attributes)
        found.set_inputs(event.attributes.get("gen_ai.prompt"))
        found.set_outputs(event.attributes.get("gen_ai.completion"))
    bodies = [
        (event.name, event.attributes | mapping(event.body or event.attributes.get("gen_ai.event.content")))
        for event in events
    ]
    if found.kind == "tool":
        for name, body in bodies:
            if name == "gen_ai.choice":
                found.set_call(result=body.get("message"))
            elif name == "gen_ai.tool.message":
                found.set_call(arguments=body.get("content"))
        return
    read_bodies(found, bodies)
    if found.reading.inputs or found.reading.outputs:
        found.set_kind("model")


def read_bodies(found: SpanBuilder, events: list[tuple[str, dict[str, Any]]]) -> None:
    """Events of one message each, as their names and bodies."""
    inputs: list[dict[str, Any]] = []
    outputs: list[dict[str, Any]] = []
    for name, body in events:
        is_choice = name == "gen_ai.choice"
        if name not in _ROLES or (is_choice and count(body.get("index"))):
            continue
        if is_choice:
            said = body.get("message")
            fields = mapping(said)
            body = body | (fields if "role" in fields or isinstance(said, dict) else {"content": said})
        message = {
            "role": _ROLES[name],
            "content": as_parts(body.get("content")),
            "tool_calls": parsed(body.get("tool_calls")),
            "tool_call_id": first(body, "tool_call_id", "id"),
        }
        if message["content"] is not None or message["tool_calls"]:
            (outputs if is_choice else inputs).append(message)
        elif name == "gen_ai.user.message":
            found.flag(problems.NO_CONTENT)
    found.set_inputs(inputs)
    found.set_outputs(outputs)
