"""The `ai.*` attributes of Vercel's AI SDK."""

from autopop.traffic.otlp.conventions import genai
from autopop.traffic.otlp.conventions.common import usage
from autopop.traffic.otlp.conventions.common.attribute_values import parsed, with_prefix
from autopop.traffic.otlp.conventions.common.span_builder import SpanBuilder
from autopop.traffic.otlp.spans import SpanKind
from autopop.traffic.parts import short_text

TITLE = "Vercel AI SDK"
MARKER_KEYS = frozenset(
    {
        "ai.operationId", "ai.prompt", "ai.prompt.messages", "ai.toolCall.name",
        "ai.settings.context.sessionId", "ai.settings.context.userId", "ai.telemetry.metadata.sessionId",
    }
)  # fmt: skip


def read(builder: SpanBuilder) -> None:
    get = builder.get
    builder.set_kind(_kind(builder))
    builder.set_call(
        name=get("ai.toolCall.name"),
        id=get("ai.toolCall.id"),
        arguments=get("ai.toolCall.args", "ai.toolCall.input"),
        result=get("ai.toolCall.result", "ai.toolCall.output"),
    )
    builder.set_inputs(get("ai.prompt.messages"))
    builder.set_free_form(get("ai.prompt"), None)
    text = get("ai.response.text", "ai.result.text") or get("ai.response.object", "ai.result.object")
    builder.set_reply(text, parsed(get("ai.response.toolCalls", "ai.result.toolCalls")))
    builder.set_model(get("ai.response.model", "ai.model.id"))
    builder.set_response_id(get("ai.response.id"))
    builder.set_usage(
        usage.from_counts(
            get("ai.usage.inputTokens", "ai.usage.promptTokens"),
            get("ai.usage.outputTokens", "ai.usage.completionTokens"),
            get("ai.usage.totalTokens"),
            get("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
            get("ai.usage.inputTokenDetails.cacheWriteTokens"),
        )
    )
    genai.read_usage(builder)
    metadata = with_prefix(builder.attributes, "ai.settings.context.")
    metadata |= with_prefix(builder.attributes, "ai.telemetry.metadata.")
    builder.set_ids(metadata.pop("sessionId", None), metadata.pop("userId", None))
    builder.add_tags(metadata.pop("tags", None))
    if function := get("ai.telemetry.functionId"):
        metadata["functionId"] = function
    builder.add_metadata(metadata)


def _kind(builder: SpanBuilder) -> SpanKind:
    operation = short_text(builder.get("ai.operationId")) or builder.span.name
    if operation == "ai.toolCall" or "ai.toolCall.name" in builder.attributes:
        return "tool"
    if operation.startswith(("ai.embed", "ai.rerank")):
        return "other"
    is_call = operation.endswith((".doGenerate", ".doStream")) or "ai.prompt.messages" in builder.attributes
    return "model" if is_call else "agent"
