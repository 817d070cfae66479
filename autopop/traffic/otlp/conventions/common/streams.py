"""Puts together a reply that was recorded as the chunks of its stream.

    data: {"delta": "Yes, "}

    data: {"delta": "until eight."}

    data: [DONE]

gives the text "Yes, until eight.". So do the same chunks as lines of JSON, or as a list.
"""

import re
from typing import Any

from autopop.text import jsontext
from autopop.traffic.otlp.conventions.common import printed
from autopop.traffic.otlp.conventions.common.attribute_values import parsed
from autopop.traffic.parts import first_present, short_text

_EVENT_LINE = re.compile(r"(data|event|id|retry)?: ?(.*)")
# A line of the data stream of Vercel's AI SDK. Code 0 is text.
_VERCEL_LINE = re.compile(r'([0-9a-k]):(["{\[].*)')
_STARTS = re.compile(r'(data|event|id|retry)?:|[0-9a-k]:["{\[]|\{')
_TEXT_KEYS = (
    "delta", "textDelta", "contentBlockDelta", "chunk", "token", "content", "parts", "text", "message",
    "response", "answer", "data", "kwargs",
)  # fmt: skip
_CHUNK_TYPES = ("chunk", "delta")  # how their names end
_DELTA_KEYS = {"delta", "textDelta", "contentBlockDelta", "chunk", "token"}
# An object with any other key is a record of the app's, such as {"token": "Oslo", "label": "city"}.
_CHUNK_KEYS = {*_TEXT_KEYS, "type", "event", "id", "index", "role", "model", "created_at"}
# Events of these types are not the reply's text, or repeat text that earlier events brought.
_OTHER_EVENT = re.compile(
    r"reason|think|tool|function|error|status|start|added|created|progress|done|complete|finish|(\b|_)end\b"
)


def chunks_of(value: Any) -> list[Any] | None:
    """The chunks of a recorded stream, or None if the value is not one."""
    if isinstance(value, str):
        value = printed.decode_bytes(value)
        return _chunks_of_text(value) if "\n" in value and _STARTS.match(value) else None
    if not isinstance(value, list) or not value:
        return None
    if all(isinstance(item, str) for item in value):
        events = _chunks_of_text("".join(value)) or _chunks_of_text("\n\n".join(value))
        # A list of words is data. The pieces of a sentence have the spaces between its words.
        return events or (value if any(item != item.strip() for item in value) else None)
    is_stream = all(isinstance(item, dict) for item in value) and any(map(_is_chunk, value))
    return value if is_stream else None


def join(chunks: list[Any]) -> dict[str, Any] | None:
    """The assistant's message that the chunks make up, or None if nothing can be read from them."""
    text, calls = "".join(map(_text, chunks)), _tool_calls(chunks)
    return {"role": "assistant", "content": text, "tool_calls": calls} if text.strip() or calls else None


def _is_chunk(item: dict[str, Any]) -> bool:
    match item:
        case {"choices": [dict(), *_]} | {"candidates": [{"content": _}, *_]}:
            return True
        case {"done": bool(), "message": dict()} | {"done": bool(), "response": str()}:  # Ollama
            return True
        case {"lc": _, "id": [*_, str(kind)]} | {"type": str(kind)} if kind.lower().endswith(_CHUNK_TYPES):
            return True
    return item.keys() <= _CHUNK_KEYS and not _DELTA_KEYS.isdisjoint(item)


def _chunks_of_text(text: str) -> list[Any] | None:
    lines = [line.removesuffix("\r") for line in text.split("\n") if line.strip()]
    if not lines:
        return None
    if all(map(_EVENT_LINE.match, lines)):
        chunks = _server_sent_events(lines)
        if len(chunks) > 1 and isinstance(chunks[0], dict) and str(chunks[-1]).startswith('{"'):
            chunks[-1] = {}  # a limit on the attribute's length cut the last event short
        # A person may begin a line with "data:" too, but would not end the text as a stream ends.
        is_stream = text.endswith(("\n\n", "\r\n\r\n", "[DONE]")) or (
            len(chunks) > 1 and all(isinstance(chunk, dict) for chunk in chunks)
        )
        return chunks if is_stream and any(line.startswith("data:") for line in lines) else None
    if len(lines) < 2:
        return None
    if all(map(_VERCEL_LINE.match, lines)):
        return [parsed(line[2:]) if line[0] == "0" else None for line in lines]
    if all(line.startswith("{") for line in lines):
        chunks = [jsontext.parse_if_json(line) for line in lines]
        if all(isinstance(chunk, dict) for chunk in chunks):
            is_stream = any(map(_is_chunk, chunks)) or all(chunk.keys() <= _CHUNK_KEYS for chunk in chunks)
            return chunks if is_stream else None
    return None


def _server_sent_events(lines: list[str]) -> list[Any]:
    chunks, event = [], ""
    for line in lines:
        field, _, data = line.partition(":")
        data = data.removeprefix(" ")
        if field == "event":
            event = data
        elif field == "data":
            chunks.append({} if data == "[DONE]" or _OTHER_EVENT.search(event) else parsed(data))
            event = ""
    return chunks


def _text(chunk: Any) -> str:
    match chunk:
        case str():
            return chunk
        case list():
            return "".join(map(_text, chunk))
        case {"choices": [choice, *_]} | {"candidates": [choice, *_]}:
            return _text(choice)
        case dict() if not (
            chunk.get("thought") or _OTHER_EVENT.search(short_text(first_present(chunk, "type", "event")))
        ):
            return next((text for key in _TEXT_KEYS if (text := _text(chunk.get(key)))), "")
    return ""


def _tool_calls(chunks: list[Any]) -> list[dict[str, Any]]:
    """OpenAI sends a call's name once, and its arguments in pieces."""
    calls: dict[str, dict[str, Any]] = {}
    for chunk in chunks:
        match chunk:
            case {"choices": [{"delta": {"tool_calls": list(pieces)}}, *_]}:
                for piece in pieces:
                    if isinstance(piece, dict) and isinstance(function := piece.get("function"), dict):
                        new = {"id": piece.get("id"), "name": function.get("name"), "arguments": ""}
                        call = calls.setdefault(short_text(piece.get("index")), new)
                        call["arguments"] += jsontext.as_text(function.get("arguments") or "")
    return [call for call in calls.values() if short_text(call["name"])]
