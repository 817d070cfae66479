"""What Pydantic AI and Logfire add to the GenAI conventions."""

from autopop.text import jsontext
from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.conventions import genai, genai_events
from autopop.traffic.otlp.conventions.common import usage
from autopop.traffic.otlp.conventions.common.attribute_values import as_dict
from autopop.traffic.otlp.conventions.common.span_builder import SpanBuilder, after_last_question
from autopop.traffic.parts import MAX_SHORT_TEXT

TITLE = "Pydantic AI"
MARKER_KEYS = frozenset(
    {
        "pydantic_ai.all_messages", "all_messages_events", "model_request_parameters", "tool_arguments",
        "logfire.json_schema", "logfire.tags",
    }
)  # fmt: skip


def read(builder: SpanBuilder) -> None:
    get = builder.get
    builder.add_tags(get("logfire.tags"))
    builder.set_call(arguments=get("tool_arguments"), result=get("tool_response"))
    if get("pydantic_ai.all_messages", "all_messages_events", "final_result") is not None:
        _read_run(builder)
    elif builder.kind == "model" or get("request_data") is not None:
        builder.set_kind("model" if "messages" in as_dict(get("request_data")) or get("events") else "other")
        genai.read_usage(builder)
        genai_events.read_list(builder, get("events"))
        # Logfire's own spans for the OpenAI and Anthropic clients hold the request and the response.
        builder.set_free_form(get("request_data"), get("response_data"))
    elif builder.kind is None:
        # Logfire lists the attributes that the app gave a span of its own.
        names = as_dict(as_dict(get("logfire.json_schema")).get("properties"))
        own = {name: get(name) for name in names if "." not in name and get(name) is not None}
        builder.add_metadata(
            {name: value for name, value in own.items() if len(str(value)) <= MAX_SHORT_TEXT}
        )


def _read_run(builder: SpanBuilder) -> None:
    get, span = builder.get, builder.span
    builder.set_kind("agent")
    builder.set_inputs(get("pydantic_ai.all_messages"))
    genai_events.read_list(builder, get("all_messages_events"))
    if answer := after_last_question(span.inputs):
        span.inputs = span.inputs[: -len(answer)]
    span.outputs = span.outputs or answer
    last = span.outputs[-1] if span.outputs else None
    is_answered = last and last.role == "assistant" and not last.tool_calls
    if not is_answered and (result := get("final_result")) is not None:
        # A structured result is given through a tool call, and is in no message.
        span.outputs = [*span.outputs, ParsedMessage("assistant", jsontext.as_text(result))]
    builder.set_model(get("model_name"))
    keys = ("input_tokens", "output_tokens")
    builder.set_usage(usage.from_counts(*(get(f"gen_ai.aggregated_usage.{key}") for key in keys)))
    builder.add_metadata(as_dict(get("metadata")))
