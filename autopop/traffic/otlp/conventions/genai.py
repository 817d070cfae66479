"""OpenTelemetry's GenAI conventions, with the messages in attributes."""

from autopop.traffic.otlp.conventions.builder import SpanBuilder
from autopop.traffic.otlp.conventions.values import parsed
from autopop.traffic.otlp.spans import Kind
from autopop.traffic.parts import label

TITLE = "OpenTelemetry GenAI"
MARKS = frozenset(
    {"gen_ai.operation.name", "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.name"}
)

_KINDS: dict[str, Kind] = {
    "chat": "model", "text_completion": "model", "generate_content": "model",
    "invoke_agent": "agent", "invoke_workflow": "agent", "execute_tool": "tool", "retrieval": "retriever",
    "embeddings": "other", "create_agent": "other",
}  # fmt: skip


def read(found: SpanBuilder) -> None:
    get = found.attributes.get
    if operation := label(get("gen_ai.operation.name")):
        found.set_kind(_KINDS.get(operation))
    elif get("gen_ai.tool.name"):
        found.set_kind("tool")
    elif get("gen_ai.request.model"):
        found.set_kind("model")
    if found.kind == "tool":
        found.set_call(
            name=get("gen_ai.tool.name"),
            id=get("gen_ai.tool.call.id"),
            arguments=get("gen_ai.tool.call.arguments"),
            result=get("gen_ai.tool.call.result"),
        )
    elif found.kind == "retriever":
        found.set_free_form(None, parsed(get("gen_ai.retrieval.documents")))
    else:
        read_exchange(found, found.attributes)
    read_usage(found)


def read_exchange(found: SpanBuilder, attributes: dict[str, object]) -> None:
    found.system = found.system or attributes.get("gen_ai.system_instructions")
    found.set_inputs(attributes.get("gen_ai.input.messages"))
    found.set_outputs(attributes.get("gen_ai.output.messages"))


def read_usage(found: SpanBuilder) -> None:
    """The model and the tokens, which several conventions name in this way."""
    found.set_model(found.get("gen_ai.response.model", "gen_ai.request.model"))
    found.set_tokens(
        found.get("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        found.get("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
    )
