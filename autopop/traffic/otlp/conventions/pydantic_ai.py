"""What Pydantic AI and Logfire add to the GenAI conventions."""

from typing import Any

from autopop import jsontext
from autopop.traffic.otlp.conventions import genai_events
from autopop.traffic.otlp.conventions.builder import SpanBuilder, after_last_question
from autopop.traffic.otlp.conventions.values import mapping, parsed
from autopop.traffic.parts import MAX_LABEL, label

TITLE = "Pydantic AI"
MARKS = frozenset(
    {
        "pydantic_ai.all_messages", "all_messages_events", "model_request_parameters", "tool_arguments",
        "logfire.json_schema", "logfire.tags",
    }
)  # fmt: skip


def read(found: SpanBuilder) -> None:
    get = found.get
    found.add_tags(get("logfire.tags"))
    found.set_call(arguments=get("tool_arguments"), result=get("tool_response"))
    if get("pydantic_ai.all_messages", "all_messages_events", "final_result") is not None:
        _read_run(found)
    elif found.kind == "model":
        _read_events(found, get("events"))
    elif found.kind is None:
        # Logfire lists the attributes that the app gave a span of its own.
        names = mapping(mapping(get("logfire.json_schema")).get("properties"))
        own = {name: get(name) for name in names if "." not in name and get(name) is not None}
        found.add_metadata({name: value for name, value in own.items() if len(str(value)) <= MAX_LABEL})


def _read_run(found: SpanBuilder) -> None:
    get, reading = found.get, found.reading
    found.set_kind("agent")
    found.set_inputs(get("pydantic_ai.all_messages"))
    _read_events(found, get("all_messages_events"))
    if answer := after_last_question(reading.inputs):
        del reading.inputs[-len(answer) :]
    reading.outputs = reading.outputs or answer
    last = reading.outputs[-1] if reading.outputs else None
    is_answered = last and last.role == "assistant" and not last.tool_calls
    if not is_answered and (result := get("final_result")) is not None:
        # A structured result is given through a tool call, and is in no message.
        reading.outputs += found.messages(
            {"role": "assistant", "content": jsontext.as_text(result)}, "assistant"
        )
    found.set_model(get("model_name"))
    found.set_tokens(
        get("gen_ai.aggregated_usage.input_tokens"), get("gen_ai.aggregated_usage.output_tokens")
    )
    found.add_metadata(mapping(get("metadata")))


def _read_events(found: SpanBuilder, given: Any) -> None:
    if isinstance(events := parsed(given), list):
        genai_events.read_bodies(
            found, [(label(body.get("event.name")), body) for body in map(mapping, events)]
        )
    else:
        found.set_inputs(given)
