"""Arize's OpenInference."""

from typing import Any

from autopop.traffic.otlp.conventions.builder import SpanBuilder
from autopop.traffic.otlp.conventions.values import count, indexed, mapping, parsed, under
from autopop.traffic.otlp.spans import Attributes, Kind
from autopop.traffic.parts import as_parts, first, label

TITLE = "OpenInference"
MARKS = frozenset({"openinference.span.kind", "llm.input_messages.0.message.role", "input.value", "tag.tags"})

_KINDS: dict[str, Kind] = {
    "LLM": "model", "AGENT": "agent", "CHAIN": "agent", "TOOL": "tool", "RETRIEVER": "retriever",
    "RERANKER": "retriever", "GUARDRAIL": "guardrail", "EVALUATOR": "guardrail", "EMBEDDING": "other",
    "PROMPT": "other",
}  # fmt: skip


def read(found: SpanBuilder) -> None:
    get, attributes = found.get, found.attributes
    inputs = [_message(each) for each in indexed(attributes, "llm.input_messages.")]
    outputs = [_message(each) for each in indexed(attributes, "llm.output_messages.")]
    found.set_kind(_KINDS.get(label(get("openinference.span.kind")).upper(), "model" if inputs else None))
    if len(outputs) > 1 and (count(mapping(get("llm.invocation_parameters")).get("n")) or 1) > 1:
        del outputs[1:]
    found.set_inputs(inputs)
    found.set_outputs(outputs)
    if found.kind == "tool":
        found.set_call(name=get("tool.name"), id=get("tool.id", "tool_call.id"))
    if found.kind == "retriever" and not found.reading.documents:
        documents = indexed(attributes, "retrieval.documents.")
        documents = documents or indexed(attributes, "reranker.output_documents.")
        found.reading.documents = [_document(each) for each in documents]
    found.set_free_form(_visible(get("input.value")), _visible(get("output.value")))
    if found.kind == "agent" and not found.reading.inputs:
        _read_task(found)
    found.set_model(get("llm.response.model_name", "llm.model_name", "llm.request.model_name"))
    found.set_tokens(
        get("llm.token_count.prompt"), get("llm.token_count.completion"), get("llm.token_count.total")
    )
    found.add_tags(get("tag.tags"))
    found.add_metadata(mapping(get("metadata")))


def _message(flat: Attributes) -> dict[str, Any]:
    message = under(flat, "message.")
    parts = [_part(under(each, "message_content.")) for each in indexed(message, "contents.")]
    calls = [
        {"id": each.get("tool_call.id"), **under(each, "tool_call.function.")}
        for each in indexed(message, "tool_calls.")
    ]
    if name := message.get("function_call_name"):
        calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
    return message | {"content": parts or as_parts(message.get("content")), "tool_calls": calls}


def _part(part: Attributes) -> dict[str, Any]:
    url = first(part, "image.image.url", "audio.audio.url")
    return {"type": "text", **part} | ({} if url is None else {"url": url})


def _document(flat: Attributes) -> dict[str, Any]:
    document = under(flat, "document.")
    return document | ({"metadata": parsed(document["metadata"])} if "metadata" in document else {})


def _visible(value: Any) -> Any:
    return None if value == "__REDACTED__" else value


def _read_task(found: SpanBuilder) -> None:
    """CrewAI tells what was asked only in its output."""
    match mapping(found.get("output.value")):
        case {"description": str(task), "raw": _} | {"tasks_output": [{"description": str(task)}, *_]}:
            found.set_inputs([{"role": "user", "content": task}])
