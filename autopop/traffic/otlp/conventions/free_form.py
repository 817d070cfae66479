"""Finds the messages in an input or output of any shape, where they are plainly there."""

from typing import Any

from autopop.traffic.formats import looks_like_messages
from autopop.traffic.parts import first

_ASKED = (
    "messages", "contents", "new_message", "input", "inputs", "question", "query", "prompt", "user_input",
    "user_message", "user_query", "message", "task", "text", "kwargs", "args",
)  # fmt: skip
_ANSWERED = (
    "messages", "output", "outputs", "answer", "final_output", "final_answer", "response", "reply", "result",
    "message", "completion", "content", "text", "raw",
)  # fmt: skip
# How Python prints objects, which is no one's words.
_PRINTED = ("{'", "[{'", "<generator ", "<async_generator ", "<coroutine ")


def asked(value: Any) -> Any:
    return _find(value, "user", _ASKED)


def answered(value: Any) -> Any:
    match value:
        case {"choices": [choice, *_]} | {"candidates": [choice, *_]} | {"generations": [[choice, *_], *_]}:
            value = choice
    return _find(value, "assistant", _ANSWERED)


def system(request: Any) -> Any:
    """The instructions that a request to a model has beside its messages."""
    if isinstance(request, dict):
        return first(request, "system", "instructions", "system_instruction", "systemInstruction")
    return None


def _find(value: Any, role: str, keys: tuple[str, ...]) -> Any:
    if looks_like_messages(value):
        return value
    match value:
        case str() if value.strip() and value != "null" and not value.startswith(_PRINTED):
            return [{"role": role, "content": value}]
        case [only] if role == "user" or isinstance(
            only, list
        ):  # a function's one argument, or a batch of one
            return _find(only, role, keys)
        case dict():
            return next((found for key in keys if (found := _find(value.get(key), role, keys))), None)
    return None
