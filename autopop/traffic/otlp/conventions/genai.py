"""OpenTelemetry's GenAI conventions, with the messages in attributes."""

from autopop.traffic.otlp.conventions.common import usage
from autopop.traffic.otlp.conventions.common.attribute_values import as_dict, count, parsed
from autopop.traffic.otlp.conventions.common.span_builder import SpanBuilder
from autopop.traffic.otlp.spans import Attributes, SpanKind
from autopop.traffic.parts import first_present, short_text

TITLE = "OpenTelemetry GenAI"
MARKER_KEYS = frozenset(
    {
        "gen_ai.operation.name", "gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.tool.name",
        "gen_ai.prompt", "gen_ai.completion",
    }
)  # fmt: skip

_KINDS: dict[str, SpanKind] = {
    "chat": "model", "text_completion": "model", "generate_content": "model",
    "invoke_agent": "agent", "invoke_workflow": "agent", "execute_tool": "tool", "retrieval": "retriever",
    "embeddings": "other", "create_agent": "other", "agent_handoff": "other", "handoff": "other",
}  # fmt: skip
_TOTAL = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens")
_CACHE_READ = (
    "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.input_tokens.cached", "gen_ai.usage.cached_tokens",
    "gen_ai.usage.details.cache_read_tokens", "gen_ai.usage.details.cache_read_input_tokens",
)  # fmt: skip
_CACHE_WRITE = (
    "gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens", "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.details.cache_write_tokens", "gen_ai.usage.details.cache_creation_input_tokens",
)  # fmt: skip
_COST = (
    "gen_ai.usage.cost", "gen_ai.usage.total_cost", "operation.cost", "gen_ai.cost.total_cost",
    "litellm.cost.total",
)  # fmt: skip
# Most spans have none of these, and one test for that is quicker than looking for each.
_RARE_KEYS = frozenset({*_TOTAL, *_CACHE_READ, *_CACHE_WRITE, *_COST, "hidden_params"})


def read(builder: SpanBuilder) -> None:
    get = builder.attributes.get
    if operation := short_text(get("gen_ai.operation.name")):
        builder.set_kind(_KINDS.get(operation))
    elif get("gen_ai.tool.name"):
        builder.set_kind("tool")
    elif get("gen_ai.request.model"):
        builder.set_kind("model")
    if builder.kind == "tool":
        builder.set_call(
            name=get("gen_ai.tool.name"),
            id=get("gen_ai.tool.call.id"),
            arguments=get("gen_ai.tool.call.arguments"),
            result=get("gen_ai.tool.call.result"),
        )
    elif builder.kind == "retriever":
        builder.set_free_form(None, parsed(get("gen_ai.retrieval.documents")))
    else:
        read_message_attributes(builder, builder.attributes)
    read_usage(builder)
    if (get("gen_ai.prompt") or get("gen_ai.completion")) and "langsmith.span.kind" not in builder.attributes:
        builder.set_free_form(get("gen_ai.prompt"), get("gen_ai.completion"))


def read_message_attributes(builder: SpanBuilder, attributes: Attributes) -> None:
    builder.system = builder.system or attributes.get("gen_ai.system_instructions")
    builder.set_inputs(attributes.get("gen_ai.input.messages"))
    builder.set_outputs(attributes.get("gen_ai.output.messages"))


def read_usage(builder: SpanBuilder, attributes: Attributes | None = None) -> None:
    """Read the model, response id, tokens and cost, which several conventions name in this way."""
    attributes = attributes or builder.attributes
    get = attributes.get
    builder.set_model(get("gen_ai.response.model") or get("gen_ai.request.model"))
    if response_id := get("gen_ai.response.id"):
        builder.set_response_id(response_id)
    counts = usage.SpanUsage(
        count(get("gen_ai.usage.input_tokens", get("gen_ai.usage.prompt_tokens"))),
        count(get("gen_ai.usage.output_tokens", get("gen_ai.usage.completion_tokens"))),
    )
    if not _RARE_KEYS.isdisjoint(attributes):
        counts.total = count(first_present(attributes, *_TOTAL))
        counts.cache_read = count(first_present(attributes, *_CACHE_READ))
        counts.cache_write = count(first_present(attributes, *_CACHE_WRITE))
        builder.set_cost(first_present(attributes, *_COST))
        builder.set_cost(as_dict(get("hidden_params")).get("response_cost"))  # LiteLLM
    builder.set_usage(counts)
