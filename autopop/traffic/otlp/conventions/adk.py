"""Google's Agent Development Kit."""

from autopop.traffic.otlp import problems
from autopop.traffic.otlp.conventions import genai
from autopop.traffic.otlp.conventions.common.attribute_values import as_dict, parsed, with_prefix
from autopop.traffic.otlp.conventions.common.span_builder import SpanBuilder

TITLE = "Google ADK"
MARKER_KEYS = frozenset(
    f"gcp.vertex.agent.{key}" for key in ("llm_request", "tool_call_args", "session_id", "event_id")
)


def read(builder: SpanBuilder) -> None:
    get = with_prefix(builder.attributes, "gcp.vertex.agent.").get
    builder.set_ids(get("session_id"))
    if get("tool_call_args") is not None:
        # After parallel calls, one more span repeats all of their results.
        if builder.get("gen_ai.tool.name") == "(merged tools)":
            builder.kind = "other"
        builder.set_kind("tool")
        builder.set_call(arguments=get("tool_call_args"), result=get("tool_response"))
    elif get("llm_request") is not None:
        builder.set_kind("model")
        request, response = parsed(get("llm_request")), parsed(get("llm_response"))
        builder.system = builder.system or as_dict(as_dict(request).get("config")).get("system_instruction")
        builder.set_inputs(request.get("contents") if isinstance(request, dict) else request)
        builder.set_outputs(response.get("content") if isinstance(response, dict) else response)
        genai.read_usage(builder)
        builder.read_response(response)
    elif builder.kind == "model" and not (builder.span.inputs or builder.span.outputs):
        # In older releases its parent is the same call and has the messages. The problem is then dropped.
        builder.kind = "other"
        builder.add_problem(problems.NO_CONTENT)
