"""Reads a message's content, which each vendor splits into parts (text, calls, images) in its own way."""

import re
from functools import lru_cache
from typing import Any

from autopop.text import jsontext
from autopop.traffic.messages import ParsedMessage, tool_call

MAX_SHORT_TEXT = 1000

_TEXTS = {"text", "input_text", "output_text", "refusal"}
# These parts are not addressed to the user, so they are left out.
_HIDDEN = {"reasoning", "step-start", "usage", "cache_breakpoint"}
# OpenAI runs these tools within one reply, whose text is the answer.
_HOSTED_TOOLS = {"web_search_call", "file_search_call", "code_interpreter_call"}
_CALLS = {
    "tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call", "server_tool_call",
    "server_tool_use", "mcp_tool_use",
}  # fmt: skip
_RESULTS = {
    "tool_call_response", "tool_result", "tool-result", "function_call_output", "custom_tool_call_output",
    "server_tool_call_response",
}  # fmt: skip
_ATTACHMENTS = {
    "image", "image_url", "input_image", "image-data", "image-url", "audio", "audio_url", "input_audio",
    "video", "video_url", "file", "input_file", "file-data", "document", "blob", "binary", "uri", "media",
    "output_audio", "audio_content", "image_content",
}  # fmt: skip
_KNOWN = _TEXTS | _HIDDEN | _CALLS | _RESULTS | _ATTACHMENTS
# Matches `thinking`, `redacted_thinking`, `reasoning.text`, `Microsoft.Extensions.AI.TextReasoningContent`...
_REASONING_TYPE = re.compile(
    r"(.*\.)?(text|redacted|encrypted)?[_-]?(reasoning|thinking|thought)"
    r"([._-]?(content|block|part|chunk|text|summary|details?|delta|encrypted|signature))*",
    re.IGNORECASE,
)
_DOTNET_TYPES = {
    "TextContent": "text", "FunctionCallContent": "tool_call", "FunctionResultContent": "tool_result",
    "UsageContent": "usage", "functionCall": "tool_call", "functionResult": "tool_result",
}  # fmt: skip
_PAYLOAD_KEYS = (
    "data", "file_data", "bytes", "base64", "content", "url", "uri", "file_uri", "fileUri", "file_id",
    "source", "image", "image_url", "audio", "audio_url", "input_audio", "video_url", "file", "value",
)  # fmt: skip
# Gemini's and Bedrock's parts have no type: the key that holds the value tells it.
_TYPE_BY_KEY = {
    "function_call": "tool_call", "functionCall": "tool_call", "toolUse": "tool_call",
    "function_response": "tool_result", "functionResponse": "tool_result", "toolResult": "tool_result",
    "inline_data": "file", "inlineData": "file", "file_data": "file", "fileData": "file",
    "image": "image", "document": "document", "video": "video", "reasoningContent": "reasoning",
    "reasoning_content": "reasoning", "cachePoint": "cache_breakpoint",
}  # fmt: skip
# A JSON string that is a whole JPEG, PNG, GIF, RIFF or PDF file in base64.
_EMBEDDED_FILE = re.compile(
    r'"((?:data:[\w/+.-]+;base64,|/9j/|iVBOR|R0lGOD|UklGR|JVBER)[A-Za-z0-9+/]{1000,}=*)"'
)
_TEXT_PART_KEYS = {"text", "thought", "thought_signature", "thoughtSignature"}


def text_of(content: Any) -> str:
    """Return content as text. Reasoning is dropped, attachments are described, and the rest stays JSON."""
    if isinstance(content, str):
        return content
    if content is None:
        return ""
    typed = [_classify(part) for part in (content if isinstance(content, list) else [content])]
    if not all(kind for kind, _ in typed):
        return jsontext.as_text(content)
    return "\n".join(_part_text(kind, part) for kind, part in typed if kind not in _HIDDEN)


def split(content: Any) -> tuple[list[str], list[dict[str, Any]], list[ParsedMessage]]:
    """Split a message's content into its texts, its tool calls, and the tool results that it carries."""
    if not isinstance(content, list | dict):
        return [text_of(content)], [], []
    parts = content if isinstance(content, list) else [content]
    typed = [_classify(part) for part in parts]
    if not any(kind for kind, _ in typed) and not all(isinstance(part, str) for part in parts):
        return [jsontext.as_text(content)], [], []
    texts, calls, results = [], [], []
    for kind, part in typed:
        if kind in _CALLS and (call := read_call(part)):
            calls.append(call)
        elif kind in _RESULTS:
            results.append(_read_result(part))
        elif kind.startswith("tool-") and "toolCallId" in part and "state" in part:
            # In Vercel's UI messages, a call is named by its type and holds its own result.
            calls.append(
                tool_call(short_text(part["toolCallId"]), short_text(kind[5:]), part.get("input", {}))
            )
            results += [_read_result(part)] if "output" in part else []
        elif kind not in _HIDDEN and kind not in _HOSTED_TOOLS:
            texts.append(_part_text(kind, part))
    return texts, calls, results


def as_parts(content: Any) -> Any:
    """Parse a list of parts that was sent as a JSON string. Any other content is returned unchanged."""
    if isinstance(content, str) and content.startswith("[{"):
        parts = jsontext.parse_if_json(content)
        if isinstance(parts, list) and all(_classify(part)[0] in _KNOWN for part in parts):
            return parts
    return content


def are_parts(content: Any, *, needs_text: bool = True) -> bool:
    """Whether this is a message's content, and not data. Without `needs_text`, tool calls count as well."""
    if not isinstance(content, list):
        return False
    typed = [_classify(part) for part in content]
    return all(kind in _KNOWN for kind, _ in typed) and any(
        isinstance(part.get("text"), str) if kind in _TEXTS else kind in _CALLS and not needs_text
        for kind, part in typed
    )


def ends_in_text(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and _classify(content[-1])[0] in _TEXTS


def read_call(call: Any) -> dict[str, Any] | None:
    """Return a tool call in OpenAI's chat format, or None if it names no tool."""
    if isinstance(call, str):
        call = jsontext.parse_if_json(call)
    if not isinstance(call, dict):
        return None
    function = call["function"] if isinstance(call.get("function"), dict) else call
    if not (name := short_text(first_present(function, "name", "toolName"))):
        return read_call(first_present(call, "tool_call", "functionCall", "value"))
    arguments = first_present(function, "arguments", "input", "args", "parameters")
    return tool_call(_call_id(call) or None, name, {} if arguments in (None, "") else arguments)


def result_text(result: Any) -> str:
    """Return a tool's result as text. Data is kept whole, even if it has a key named `type` or `text`."""
    match result:
        case {"type": "text" | "json" | "content" | "error-text" | "error-json", "value": value}:
            return result_text(value) if len(result) == 2 else jsontext.as_text(result)
        case {"content": [{"type": str()}, *_] as parts} if result.keys() <= {"content", "isError"}:
            return result_text(parts)
        case [{"json": value} as part] if len(part) == 1:
            return jsontext.as_text(value)
        case [_, *_] if all(_classify(part)[0] in _TEXTS | _ATTACHMENTS for part in result):
            return text_of(result)
        case dict() if _classify(result)[0] in _ATTACHMENTS:
            return text_of(result)
    text = "" if result is None else jsontext.as_text(result)
    return _EMBEDDED_FILE.sub(lambda match: f'"{_describe_attachment("file", {}, match[1])}"', text)


def first_present(mapping: Any, *keys: str) -> Any:
    for key in keys:
        if (value := mapping.get(key)) is not None:
            return value
    return None


def short_text(value: Any) -> str:
    """Return a name or id as text of limited length. Any other kind of value gives an empty string."""
    return str(value)[:MAX_SHORT_TEXT] if type(value) in (str, int) else ""


def _classify(part: Any) -> tuple[str, Any]:
    """Return a part's type and the object that holds its fields. The type is empty if this is not a part."""
    if not isinstance(part, dict):
        return "", part
    if isinstance(kind := part.get("type") or part.get("$type"), str):
        if kind == "text" and part.get("thought") is True:
            return "reasoning", part
        return kind if kind in _KNOWN else _common_type(kind[:200]), part
    filled = [key for key, value in part.items() if value is not None]
    if isinstance(part.get("text"), str) and _TEXT_PART_KEYS.issuperset(filled):
        return "reasoning" if part.get("thought") else "text", part
    match [key for key in filled if key not in _TEXT_PART_KEYS]:
        case [key] if key in _TYPE_BY_KEY and isinstance(part[key], dict):
            is_data = _TYPE_BY_KEY[key] in _ATTACHMENTS and _payload(part[key]) is None
            return ("", part) if is_data else (_TYPE_BY_KEY[key], part[key])
    return "", part


@lru_cache(maxsize=256)
def _common_type(kind: str) -> str:
    """The usual name of a part's type, for a vendor that spells it in its own way."""
    if _REASONING_TYPE.fullmatch(kind):
        return "reasoning"
    if kind.endswith("_tool_result"):
        return "tool_result"
    return _DOTNET_TYPES.get(kind.rpartition(".")[2], kind)


def transcript_of(part: Any) -> str:
    """The words in a piece of audio, if the sender wrote them down."""
    match part:
        case {"transcript": str(text)} | {"audio": {"transcript": str(text)}}:
            return text
    return ""


def _part_text(kind: str, part: Any) -> str:
    if kind in _TEXTS:
        text = first_present(part, "text", "content", "value", "refusal")
        text = text.get("value") if isinstance(text, dict) else text
        if isinstance(text, str):
            return text
    elif kind in _ATTACHMENTS:
        if transcript := transcript_of(part):
            return transcript
        if (payload := _payload(part)) is not None:
            return _describe_attachment(kind, part, payload)
    return jsontext.as_text(part)


def _payload(part: dict[str, Any]) -> Any:
    payload = first_present(part, *_PAYLOAD_KEYS)
    if isinstance(payload, dict) and (inner := _payload(payload)) is not None:
        return inner
    return payload


def _describe_attachment(kind: str, part: dict[str, Any], payload: Any) -> str:
    """Describe an attachment alike in every vendor's format, so that copies of its message are equal."""
    text = jsontext.as_text(payload)
    media = short_text(first_present(part, "mime_type", "mimeType", "media_type", "mediaType", "modality"))
    if text.startswith("data:"):
        media, _, text = text.removeprefix("data:").partition(",")
    name = next((name for name in ("image", "audio", "video") if name in kind or name in media), "file")
    if "://" in text[:12] or "file_id" in part:
        return f"[{name} attachment, {text[:200]}]"
    return f"[{name} attachment, {len(text.rstrip('=')) * 3 // 4:,} bytes]"


def _call_id(part: dict[str, Any]) -> str:
    keys = ("call_id", "callId", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
    return short_text(first_present(part, *keys))


def _read_result(part: dict[str, Any]) -> ParsedMessage:
    keys = ("response", "result", "output", "content", "tool_result", "value", "server_tool_call_response")
    result = first_present(part, *keys)
    text = result_text(result)
    failed = part.get("is_error") or part.get("isError") or part.get("status") == "error"
    failed = failed or (isinstance(result, dict) and result.get("type") in ("error-text", "error-json"))
    error = (text[:MAX_SHORT_TEXT] or "The tool failed.") if failed else ""
    name = short_text(first_present(part, "name", "toolName"))
    return ParsedMessage("tool", text, tool_call_id=_call_id(part), name=name, error=error)
