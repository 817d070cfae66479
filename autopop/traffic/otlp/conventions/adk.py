"""Google's Agent Development Kit."""

from typing import Any

from autopop.traffic.otlp.conventions import genai
from autopop.traffic.otlp.conventions.builder import SpanBuilder
from autopop.traffic.otlp.conventions.values import mapping, parsed

TITLE = "Google ADK"
MARKS = frozenset(
    f"gcp.vertex.agent.{key}" for key in ("llm_request", "tool_call_args", "session_id", "event_id")
)


def read(found: SpanBuilder) -> None:
    def get(key: str) -> Any:
        return found.get(f"gcp.vertex.agent.{key}")

    found.set_ids(get("session_id"), None)
    if get("tool_call_args") is not None:
        # After parallel calls, one more span repeats all of their results.
        if found.get("gen_ai.tool.name") == "(merged tools)":
            found.kind = "other"
        found.set_kind("tool")
        found.set_call(arguments=get("tool_call_args"), result=get("tool_response"))
    elif get("llm_request") is not None:
        found.set_kind("model")
        request, response = parsed(get("llm_request")), parsed(get("llm_response"))
        found.system = found.system or mapping(mapping(request).get("config")).get("system_instruction")
        found.set_inputs(request.get("contents") if isinstance(request, dict) else request)
        found.set_outputs(response.get("content") if isinstance(response, dict) else response)
        genai.read_usage(found)
        found.set_tokens(
            None, None, mapping(mapping(response).get("usage_metadata")).get("total_token_count")
        )
    elif found.kind == "model" and not (found.reading.inputs or found.reading.outputs):
        found.kind = "other"  # its parent is the same call, and has the messages
