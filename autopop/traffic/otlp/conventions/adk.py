"""Google's Agent Development Kit."""

from typing import Any

from autopop.traffic.otlp import problems
from autopop.traffic.otlp.conventions import genai
from autopop.traffic.otlp.conventions.common.attribute_values import mapping, parsed
from autopop.traffic.otlp.conventions.common.span_builder import SpanBuilder

TITLE = "Google ADK"
MARKS = frozenset(
    f"gcp.vertex.agent.{key}" for key in ("llm_request", "tool_call_args", "session_id", "event_id")
)


def read(builder: SpanBuilder) -> None:
    def get(key: str) -> Any:
        return builder.get(f"gcp.vertex.agent.{key}")

    builder.set_ids(get("session_id"), None)
    if get("tool_call_args") is not None:
        # After parallel calls, one more span repeats all of their results.
        if builder.get("gen_ai.tool.name") == "(merged tools)":
            builder.kind = "other"
        builder.set_kind("tool")
        builder.set_call(arguments=get("tool_call_args"), result=get("tool_response"))
    elif get("llm_request") is not None:
        builder.set_kind("model")
        request, response = parsed(get("llm_request")), parsed(get("llm_response"))
        builder.system = builder.system or mapping(mapping(request).get("config")).get("system_instruction")
        builder.set_inputs(request.get("contents") if isinstance(request, dict) else request)
        builder.set_outputs(response.get("content") if isinstance(response, dict) else response)
        genai.read_usage(builder)
        builder.read_response(response)
    elif builder.kind == "model" and not (builder.span.inputs or builder.span.outputs):
        # In older releases its parent is the same call and has the messages, which cures the problem.
        builder.kind = "other"
        builder.flag(problems.NO_CONTENT)
