"""Reads messages, tool calls and other JSON values from cells. An upload may hold any of them as text."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from autopop.evaluators.base import CannotScore
from autopop.text import jsontext

# Keys are compared in lower case and without underscores.
_ARGUMENT_KEYS = (
    *("arguments", "args", "kwargs", "input", "inputs", "parameters", "params"),
    *("inputparameters", "toolinput", "toolargs", "toolarguments"),
)
# These keys are known not to hold arguments. Any key outside both lists might.
_OTHER_KEYS = {
    *("name", "function", "type", "id", "callid", "toolcallid", "tooluseid", "index", "status"),
    *("description", "reasoning", "output", "result", "response", "error"),
}
# What spreadsheets, pandas and databases write for an empty cell.
_EMPTY_MARKERS = {
    "",
    "none",
    "null",
    "nil",
    "nan",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "undefined",
    r"\n",
    "-",
    "–",
    "—",
}
_TOOL_NAME = re.compile(r"""[^\s,;|()\[\]{}"']+""")


class CalledTool(NamedTuple):
    name: str
    arguments: Any = None  # This is None if the cell does not give them.
    unknown_key: str = ""  # A key that may hold the arguments, if no known key does.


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


def tool_results_of(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """OpenAI sends tool results as messages, and Anthropic as parts of a user's message."""
    for message in messages:
        if message["role"] in ("tool", "function"):
            yield message
        elif isinstance(parts := message.get("content"), list):
            yield from (
                part for part in parts if isinstance(part, dict) and part.get("type") == "tool_result"
            )


def tool_calls_of(value: Any, name: str) -> list[CalledTool]:
    cell = parsed(value)
    calls = (
        _call(each, name) for each in (cell if isinstance(cell, list) else [cell]) if each not in (None, {})
    )
    return [call for call in calls if call.arguments is not None or call.name.lower() not in _EMPTY_MARKERS]


def _call(value: Any, name: str) -> CalledTool:
    match value:
        case {"role": "system" | "user" | "assistant"}:
            pass  # This is a message, whose name is the speaker's and not a tool's.
        case {"function": dict(function)}:
            return _call(value | {"function": None} | function, name)
        case {"name": str(tool)}:
            return _named_call(tool, value)
        case str() if not value.strip() or _TOOL_NAME.fullmatch(value.strip()):
            return CalledTool(value.strip())
    raise CannotScore(f'“{name}” must be a list of tool names, or of {{"name": …, "arguments": …}}.')


def _named_call(tool: str, fields: dict[str, Any]) -> CalledTool:
    keys = {key.lower().replace("_", ""): key for key, value in fields.items() if value is not None}
    if given := [parsed(fields[keys[key]]) for key in _ARGUMENT_KEYS if key in keys]:
        return CalledTool(tool, next(filter(None, given), given[0]))
    unknown = (key for plain, key in keys.items() if plain not in _OTHER_KEYS)
    return CalledTool(tool, unknown_key=next(unknown, ""))


def canonical_json(value: Any) -> bytes:
    """Encode equal JSON values alike. The order of keys is ignored, and 1 equals 1.0 but not true."""
    return jsontext.encode_sorted(_with_whole_numbers(value))


def _with_whole_numbers(value: Any) -> Any:
    match value:
        case float() if value.is_integer():
            return int(value)
        case list():
            return [_with_whole_numbers(item) for item in value]
        case dict():
            return {key: _with_whole_numbers(item) for key, item in value.items()}
    return value
