"""Messages in the shapes of the known vendors, frameworks and training sets."""

from typing import Any

from pydantic import ValidationError

from autopop import jsontext
from autopop.traffic.chat import ChatMessage
from autopop.traffic.messages import ParsedMessage, Role
from autopop.traffic.parts import first, label, read_call, result_text, split

ROLES: dict[str, Role] = {
    "system": "system", "developer": "system",
    "user": "user", "human": "user", "customer": "user",
    "assistant": "assistant", "gpt": "assistant", "chatgpt": "assistant", "ai": "assistant",
    "model": "assistant", "bot": "assistant", "chatbot": "assistant", "agent": "assistant",
    "function_call": "assistant", "tool-call": "assistant",
    "tool": "tool", "function": "tool", "observation": "tool", "ipython": "tool",
    "function_response": "tool", "tool-response": "tool",
}  # fmt: skip

_CONTENT_KEYS = ("content", "parts", "value", "text", "message")
_BODY_KEYS = {*_CONTENT_KEYS, "tool_calls", "function_call", "refusal"}
_DETAILS = {"id", "created_at", "model", "tokens", "latency_ms", "error", "tags", "metadata", "context"}
# The items of OpenAI's Responses API that have no role.
_ITEM_ENDINGS = ("_call", "_call_output", "reasoning", "item_reference")


class UnreadableMessage(ValueError):
    pass


def read_messages(value: Any, *, details: bool = True) -> list[ParsedMessage]:
    """Read a list of messages, or one. With `details`, their valid ids, times, tags and the like are kept."""
    messages: list[ParsedMessage] = []
    for number, message in enumerate(value if isinstance(value, list) else [value], 1):
        if not isinstance(message, dict) and not (message := _from_pair(message)):
            raise UnreadableMessage(f"Message {number} is not an object with a role and content.")
        if "role" not in message:
            if _is_item(message):
                _add_item(messages, message)
                continue
            message = _without_wrapper(message)
        role = first(message, "role", "from")
        if not isinstance(role, str):
            raise UnreadableMessage(f'Message {number} has no role. Give it a "role", such as "user".')
        if (known := role.strip().lower()) not in ROLES:
            raise UnreadableMessage(
                f'Message {number} has the role "{role[:40]}". Use system, user, assistant or tool.'
            )
        read = _read(known, message)
        if details and read:
            _add_details(read[-1], message)
        messages += read
    return messages


def looks_like_messages(value: Any) -> bool:
    """Whether this is meant as a message or a list of them, though some may be unreadable."""
    return any(map(_is_message, value if isinstance(value, list) else [value]))


def _is_message(message: Any) -> bool:
    if not isinstance(message, dict):
        return bool(_from_pair(message))
    if _is_item(message):
        return "call_id" in message
    message = _without_wrapper(message)
    role = first(message, "role", "from")
    return isinstance(role, str) and role.strip().lower() in ROLES and not _BODY_KEYS.isdisjoint(message)


def _from_pair(pair: Any) -> dict[str, str]:
    match pair:
        case [str(role), str(content)] if role.lower() in ROLES:
            return {"role": role, "content": content}
    return {}


def _is_item(message: dict[str, Any]) -> bool:
    kind = message.get("type")
    return "role" not in message and isinstance(kind, str) and kind.endswith(_ITEM_ENDINGS)


def _add_item(messages: list[ParsedMessage], item: dict[str, Any]) -> None:
    if item["type"] in ("reasoning", "item_reference"):
        return
    texts, calls, results = split(item)
    if calls and messages and messages[-1].role == "assistant":
        # One reply's text and calls are separate items, but one message in every other shape.
        messages[-1].tool_calls = [*messages[-1].tool_calls, *calls]
    else:
        messages += results or [ParsedMessage("assistant", "".join(texts), calls)]


def _without_wrapper(message: dict[str, Any]) -> dict[str, Any]:
    """LangChain tells the role by a class or a type, and may keep the fields a level down."""
    match message:
        case {"role": _} | {"from": _}:
            return message
        case {"id": [*_, str(name)], "kwargs": dict(fields)}:
            return {"role": name.removesuffix("Chunk").removesuffix("Message"), **fields}
        case {"type": str(name), "data": dict(fields)} | ({"type": str(name)} as fields):
            return {"role": name.removesuffix("Chunk").removesuffix("Message"), **fields}
    return message


def _read(role_name: str, message: dict[str, Any]) -> list[ParsedMessage]:
    role, content = ROLES[role_name], first(message, *_CONTENT_KEYS)
    if role_name == "function_call" and (calls := _read_calls(content)):
        return [ParsedMessage(role, tool_calls=calls)]
    texts, calls, results = split(content)
    name = label(message["name"]) if "name" in message else ""
    if role == "tool":
        call_id = label(first(message, "tool_call_id", "toolCallId"))
        for result in results:
            result.tool_call_id, result.name = result.tool_call_id or call_id, result.name or name
        if not results:
            return [ParsedMessage(role, result_text(content), tool_call_id=call_id, name=name)]
        return results + [
            ParsedMessage(role, text, tool_call_id=call_id, name=name) for text in texts if text
        ]
    text = "\n".join(filter(None, texts))
    if role == "assistant":
        # Where calls are both listed and among the parts, they are the same calls.
        if listed := message.get("tool_calls") or message.get("toolCalls") or message.get("function_call"):
            calls = _read_calls(listed)
            if not calls:
                raise UnreadableMessage('A tool call names no tool. Give it a "name" and "arguments".')
        if not text and isinstance(message.get("refusal"), str):
            text = message["refusal"]
    if content and not (text or calls) and (results or not texts):
        return results  # it held only results, or only reasoning
    said = ParsedMessage(role, text, calls, name=name)
    return [said, *results] if calls else [*results, said]


def _read_calls(value: Any) -> list[dict[str, Any]]:
    """All of the calls, or none if one is unreadable."""
    value = jsontext.parse_if_json(value) if isinstance(value, str) else value
    listed = value if isinstance(value, list) else [value]
    calls = [call for each in listed if (call := read_call(each))]
    return calls if len(calls) == len(listed) else []


def _add_details(said: ParsedMessage, message: dict[str, Any]) -> None:
    given = {key: message[key] for key in _DETAILS.intersection(message) if message[key] is not None}
    if "createdAt" in message:
        given.setdefault("created_at", message["createdAt"])
    if not given:
        return
    try:
        checked = ChatMessage(role="user", **given)
    except ValidationError as error:
        invalid = {each["loc"][0] for each in error.errors()}
        given = {key: value for key, value in given.items() if key not in invalid}
        checked = ChatMessage(role="user", **given)
    for key in given:
        setattr(said, key, getattr(checked, key))
