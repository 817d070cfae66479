"""The `ai.*` attributes of Vercel's AI SDK."""

from autopop import jsontext
from autopop.traffic.otlp.conventions import genai
from autopop.traffic.otlp.conventions.builder import SpanBuilder
from autopop.traffic.otlp.conventions.values import parsed, under
from autopop.traffic.otlp.spans import Kind
from autopop.traffic.parts import label

TITLE = "Vercel AI SDK"
MARKS = frozenset({"ai.operationId", "ai.prompt", "ai.prompt.messages", "ai.toolCall.name"})


def read(found: SpanBuilder) -> None:
    get = found.get
    found.set_kind(_kind(found))
    found.set_call(
        name=get("ai.toolCall.name"),
        id=get("ai.toolCall.id"),
        arguments=get("ai.toolCall.args", "ai.toolCall.input"),
        result=get("ai.toolCall.result", "ai.toolCall.output"),
    )
    found.set_inputs(get("ai.prompt.messages"))
    found.set_free_form(get("ai.prompt"), None)
    text = get("ai.response.text", "ai.result.text") or get("ai.response.object", "ai.result.object")
    calls = parsed(get("ai.response.toolCalls", "ai.result.toolCalls"))
    if text or calls:
        content = jsontext.as_text(text or "")
        found.set_outputs([{"role": "assistant", "content": content, "tool_calls": calls}])
    found.set_model(get("ai.response.model", "ai.model.id"))
    found.set_tokens(
        get("ai.usage.inputTokens", "ai.usage.promptTokens"),
        get("ai.usage.outputTokens", "ai.usage.completionTokens"),
    )
    genai.read_usage(found)
    metadata = under(found.attributes, "ai.telemetry.metadata.")
    found.set_ids(metadata.pop("sessionId", None), metadata.pop("userId", None))
    found.add_tags(metadata.pop("tags", None))
    if function := get("ai.telemetry.functionId"):
        metadata["functionId"] = function
    found.add_metadata(metadata)


def _kind(found: SpanBuilder) -> Kind:
    operation = label(found.get("ai.operationId")) or found.span.name
    if operation == "ai.toolCall" or "ai.toolCall.name" in found.attributes:
        return "tool"
    if operation.startswith(("ai.embed", "ai.rerank")):
        return "other"
    is_call = operation.endswith((".doGenerate", ".doStream")) or "ai.prompt.messages" in found.attributes
    return "model" if is_call else "agent"
