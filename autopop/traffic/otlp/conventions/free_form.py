"""Finds the messages in an input or output whose shape is up to the app.

{"args": ["Is the pool open?"], "kwargs": {}}   is the user's question
{"result": {"answer": "Yes."}}                  is the answer "Yes."
{"response": {"open": true}}                    is a raw answer, used only if no model call has a text
<StreamingResponse object at 0x7f3a>            is unreadable
"""

import re
from typing import Any, NamedTuple

from autopop import jsontext
from autopop.traffic.formats import looks_like_messages
from autopop.traffic.otlp.conventions import printed, streams
from autopop.traffic.otlp.conventions.values import parsed
from autopop.traffic.parts import first

_QUESTION_KEYS = (
    "messages", "contents", "new_message", "input", "inputs", "question", "query", "prompt", "user_input",
    "user_message", "user_msg", "user_query", "message", "task", "text", "kwargs", "args",
)  # fmt: skip
_ANSWER_KEYS = (
    "messages", "output", "outputs", "answer", "final_output", "finalOutput", "final_answer", "response",
    "reply", "result", "message", "completion", "content", "text", "raw",
)  # fmt: skip
# The fields of LangGraph's Command, in Python and JavaScript.
_COMMAND_KEYS = {"resume", "update", "goto", "graph", "type", "lg_name", "lc_direct_tool_output", "PARENT"}
# An object with one of these keys is a provider's response or a paused run, and is not itself the answer.
_ENVELOPE_KEYS = {
    "choices", "candidates", "generations", "usage", "usage_metadata", "messages", "__interrupt__",
    "status_code", "body_iterator", "tool_calls", "toolCalls",
}  # fmt: skip
_OPENS_JSON = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')


class Output(NamedTuple):
    messages: Any = None  # for `read_messages`
    is_raw: bool = False
    is_unreadable: bool = False
    is_unlabelled: bool = False  # it is data with no key such as `answer` to say what it is


def decode(value: Any) -> Any:
    """The data in a text that is JSON or printed Python. Anything else stays as it is."""
    value = parsed(value)
    if isinstance(value, str) and (data := printed.parse(value)) is not None:
        return data
    return value


def is_cut_off(value: Any) -> bool:
    """Whether a value that `decode` left as text begins as JSON, but is not JSON."""
    if not isinstance(value, str) or not _OPENS_JSON.match(value):
        return False
    return isinstance(parsed(value), str) and streams.chunks_of(value) is None


def question(value: Any) -> Any:
    return _find(value, "user", _QUESTION_KEYS)


def resume_reply(value: Any) -> str | None:
    """The user's reply in a LangGraph `Command(resume=...)`, or None if the input is not one."""
    match value:
        case {"resume": reply} if reply is not None and value.keys() <= _COMMAND_KEYS:
            match reply:
                case {"args": str(text)}:
                    return text
                case dict() if len(reply) == 1 and isinstance(text := next(iter(reply.values())), str):
                    return text  # under an interrupt's id, or a key of the app's
            return jsontext.as_text(reply)
        case {"input": inner} | {"inputs": inner} | {"args": [inner, *_]} | [inner]:
            return resume_reply(inner)
        case str() if value.startswith("Command("):
            return resume_reply(printed.parse(value))
    return None


def system(request: Any) -> Any:
    """The instructions that a request to a model has beside its messages."""
    if isinstance(request, dict):
        return first(request, "system", "instructions", "system_instruction", "systemInstruction")
    return None


def answer(original: Any, value: Any, *, is_model: bool) -> Output:
    """What an output says. `value` is what `decode` made of `original`."""
    if (chunks := streams.chunks_of(value)) is not None:
        message = streams.join(chunks)
        return Output(message, is_raw=True, is_unreadable=message is None)
    if messages := _find(_first_choice(value), "assistant", _ANSWER_KEYS):
        return Output(messages, is_raw=is_cut_off(value))
    data = _unwrapped(value)
    if data in (None, "", "null", [], {}):
        return Output()
    is_envelope = isinstance(value, dict) and not _ENVELOPE_KEYS.isdisjoint(value)
    if is_envelope and (data is value or "choices" in value):
        return Output(is_unreadable=True)
    if data is not value and streams.chunks_of(data) is not None:
        return answer(data, data, is_model=is_model)
    if isinstance(data, str) and (printed.is_opaque(data) or not is_model):
        return Output(is_unreadable=bool(data.strip()))
    if is_model:
        # A model may well write JSON or code, so its output is kept as it wrote it.
        return Output(as_message("assistant", original))
    if data is not value:
        return Output(as_message("assistant", data), is_raw=True)
    if isinstance(text := parsed(original), str) and printed.is_object(text):
        return Output(is_unreadable=True)
    return Output(as_message("assistant", original), is_raw=True, is_unlabelled=True)


def is_plain_text(text: str) -> bool:
    return not (printed.is_opaque(text) or printed.is_printed(text) or streams.chunks_of(text) is not None)


def as_message(role: str, value: Any) -> list[dict[str, Any]]:
    return [{"role": role, "content": jsontext.as_text(value)}]


def _first_choice(value: Any) -> Any:
    match value:
        case (
            {"choices": [choice, *_]}
            | {"candidates": [choice, *_]}
            | {"generations": [[choice, *_], *_]}
            | {"generations": [choice, *_]}
        ):
            return choice
    return value


def _unwrapped(value: Any) -> Any:
    """The value under a key such as `response`, or else the whole."""
    if isinstance(value, dict):
        for key in _ANSWER_KEYS:
            if key in value and (value[key] is not None or len(value) == 1):
                return value[key]
    return value


def _find(value: Any, role: str, keys: tuple[str, ...]) -> Any:
    if looks_like_messages(value):
        return value
    match value:
        case str() if printed.is_printed(value):
            return _find(printed.parse(value), role, keys)
        case str() if value.strip() and value != "null" and not printed.is_opaque(value):
            return as_message(role, value)
        case [str(instance), *arguments] if role == "user" and printed.is_opaque(instance):
            return _find(arguments, role, keys)  # a method's arguments begin with `self`
        case [only] if role == "user" or isinstance(only, list):
            return _find(only, role, keys)  # a function's one argument, or a batch of one
        case {"update": dict(update)} if role == "user" and value.keys() <= _COMMAND_KEYS:
            return _find(update, role, keys)
        case dict():
            return next((messages for key in keys if (messages := _find(value.get(key), role, keys))), None)
    return None
