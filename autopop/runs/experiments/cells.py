"""A row's cells as an experiment's task gets them, and its conversation with the fresh answer at the end."""

from collections.abc import Mapping, Sequence
from typing import Any

from autopop.evaluators.cells import parsed, tool_results_of
from autopop.runs.inputs import Cells
from autopop.text import jsontext, mapping

Message = dict[str, Any]


def for_task(cells: Cells, *, withheld: Sequence[str], transcripts: Sequence[str]) -> Cells:
    """Leaves out what the `withheld` paths read, and the answer with which each transcript ends."""
    asked = {
        mapping.steps_of(path, cells).keys: messages
        for path in transcripts
        if (messages := _up_to_question(mapping.resolve(path, cells))) is not None
    }
    hidden: dict[tuple[str | int, ...], list[Message] | None] = {}
    for path in withheld:
        keys = mapping.steps_of(path, cells).keys
        for each in [keys] if keys else [(root,) for root in mapping.fields_read(path)]:
            hidden[each] = None
    # A path into a transcript finds its answer, which cutting the transcript removes.
    hidden = {keys: None for keys in hidden if not any(keys[: len(each)] == each for each in asked)}
    for keys, value in (asked | hidden).items():
        cells = _replaced(cells, keys, value)
    return cells


def _replaced(value: Any, keys: Sequence[str | int], new: Any) -> Any:
    """A copy with `new` at these keys. If that is None, an object loses the key. A list keeps its length."""
    if not keys:
        return new
    key, rest = keys[0], keys[1:]
    if isinstance(value, dict) and (key := str(key)) in value:
        if not rest and new is None:
            return {name: item for name, item in value.items() if name != key}
        return value | {key: _replaced(value[key], rest, new)}
    if isinstance(value, list) and isinstance(key := keys[0], int) and -len(value) <= key < len(value):
        items = list(value)
        items[key] = _replaced(value[key], rest, new)
        return items
    return value


def _up_to_question(value: Any) -> list[Message] | None:
    """A conversation up to the user's last message, without any answer to it. None for any other value."""
    messages = parsed(value)
    if not isinstance(messages, list) or not all(isinstance(m, dict) and "role" in m for m in messages):
        return None
    end = len(messages)
    while end and not _is_asked(messages[end - 1]):
        end -= 1
    return messages[:end]


def _is_asked(message: Message) -> bool:
    return message["role"] in ("user", "human", "system") and not any(tool_results_of([message]))


def transcript(cells: Cells, path: str, answer: Mapping[str, Any]) -> list[Message] | None:
    """The conversation at the path, with the fresh answer in place of the recorded one."""
    if (messages := _up_to_question(mapping.resolve(path, cells))) is None:
        return None
    if calls := [_as_chat_call(number, call) for number, call in enumerate(answer["tool_calls"], 1)]:
        # As in a rule's rows, an answer's context holds its tools' results.
        context = answer["context"]
        results = context if isinstance(context, list) else [] if context is None else [context]
        messages.append({"role": "assistant", "content": "", "tool_calls": calls})
        messages += [{"role": "tool", "content": jsontext.as_text(result)} for result in results]
    if answer["output"]:
        messages.append({"role": "assistant", "content": answer["output"]})
    return messages


def _as_chat_call(number: int, call: Mapping[str, Any]) -> dict[str, Any]:
    function = {"name": call["name"], "arguments": jsontext.as_text(call["arguments"] or {})}
    return {"id": f"call{number}", "type": "function", "function": function}
