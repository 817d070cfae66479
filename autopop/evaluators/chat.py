"""Reads messages and tool calls from cells, which uploads may hold as JSON text."""

from typing import Any, NamedTuple

from autopop import jsontext
from autopop.evaluators.base import CannotScore

_ARGUMENT_KEYS = ("arguments", "args", "kwargs", "input", "parameters")


class Call(NamedTuple):
    name: str
    arguments: Any = None  # None when they are not given


def parsed(value: Any) -> Any:
    return jsontext.parse_if_json(value) if isinstance(value, str) else value


def messages_of(value: Any, name: str) -> list[dict[str, Any]]:
    messages = parsed(value)
    if not isinstance(messages, list) or not all(isinstance(m, dict) and "role" in m for m in messages):
        raise CannotScore(f"“{name}” must be a list of messages, each with a role and content.")
    return messages


def text_of(message: dict[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in content)
    return "" if content is None else jsontext.as_text(content)


def calls_of(value: Any, name: str) -> list[Call]:
    calls = parsed(value)
    if calls == "":
        return []
    return [_call(each, name) for each in (calls if isinstance(calls, list) else [calls])]


def _call(value: Any, name: str) -> Call:
    match value:
        case {"function": dict(function)}:
            return _call(function, name)
        case {"name": str(tool)}:
            return Call(tool, next((parsed(value[key]) for key in _ARGUMENT_KEYS if key in value), None))
        case str() if len(value.split()) == 1 and value[0] not in "[{":
            return Call(value.strip())
    raise CannotScore(f'“{name}” must be a list of tool names, or of {{"name": …, "arguments": …}}.')
