"""Writes rows as examples for OpenAI's chat fine-tuning."""

from collections.abc import Iterator
from itertools import dropwhile
from typing import Any, NotRequired, TypedDict

from django.core.exceptions import ValidationError

from autopop.datasets import histories
from autopop.datasets.exports.contents import Export
from autopop.datasets.records import Cells, ChatMessage
from autopop.text import jsontext

NAMED_ROWS = 3
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id", "function_call", "weight")


class Example(TypedDict):
    messages: list[ChatMessage]
    tools: NotRequired[Any]


class UnusableRow(Exception):
    """Its message says why a row cannot be an example, and is shown after the row's id."""


class ExportRefused(ValidationError):
    def __init__(self, message: str, *, can_skip: bool, has_cut: bool) -> None:
        super().__init__({"format": message})
        self.can_skip, self.has_cut = can_skip, has_cut


class CutHistory(UnusableRow):
    """The row could be an example, but its answer may rest on messages that the example would lack."""


def check(export: Export, *, skip_unusable: bool, allow_cut_history: bool) -> None:
    """Reads the rows once before the download, because an error cannot be sent after the file has begun."""
    usable, unusable, cut, reasons = 0, 0, 0, list[str]()
    for row_id, result in _examples(export, allow_cut_history):
        if isinstance(result, UnusableRow):
            unusable += 1
            cut += isinstance(result, CutHistory)
            reasons = [*reasons, f"Row {row_id} {result}."][:NAMED_ROWS]
        elif skip_unusable:
            return
        else:
            usable += 1
    if unusable:
        problem = f"{unusable:,} of {usable + unusable:,} rows cannot be fine-tuning examples."
        cure = "Mend them, or leave them out with skip_unusable=true."
        if not usable:
            cure = "A row needs `messages`, or else `input` and either `expected` or `output`."
        cures = [cure] if usable or unusable > cut else []
        if cut:
            cures.append(f"To export the {cut:,} with a cut history as they are, add allow_cut_history=true.")
        raise ExportRefused(" ".join([problem, *reasons, *cures]), can_skip=bool(usable), has_cut=bool(cut))


def as_examples(export: Export, *, skip_unusable: bool, allow_cut_history: bool) -> Iterator[bytes]:
    for row_id, result in _examples(export, allow_cut_history):
        if not isinstance(result, UnusableRow):
            yield jsontext.encode(result) + b"\n"
        elif not skip_unusable:
            raise ValidationError(f"Row {row_id} has changed meanwhile, and {result}.")


def example(cells: Cells) -> Example:
    answer = next((cells[name] for name in ("expected", "output") if _has(cells, name)), None)
    if turn := _messages(cells, "messages"):
        is_answered = any(message["role"] == "assistant" for message in turn)
        has_answer_to_add = _has(cells, "expected") if is_answered else answer is not None
        if turn[-1]["role"] != "assistant" and has_answer_to_add:
            turn.append(_message("assistant", answer))
    elif not _has(cells, "input"):
        raise UnusableRow("has neither `messages` nor `input`")
    elif answer is None:
        raise UnusableRow("has neither `expected` nor `output`")
    else:
        turn = [_message("user", cells["input"]), _message("assistant", answer)]

    # A history that was cut short may start with tool results whose calls are missing.
    messages = [*dropwhile(lambda message: message["role"] == "tool", _messages(cells, "history")), *turn]
    if _has(cells, "system") and messages[0]["role"] not in ("system", "developer"):
        messages.insert(0, _message("system", cells["system"]))
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    if not messages:
        raise UnusableRow("has no answer from the assistant")
    if any(message["role"] == "tool" and "tool_call_id" not in message for message in messages):
        raise UnusableRow("has a tool's result with no `tool_call_id`")
    tools = _parsed(cells.get("tools"))
    has_tools = isinstance(tools, list) and tools and all(isinstance(tool, dict) for tool in tools)
    return {"messages": messages, "tools": tools} if has_tools else {"messages": messages}


def _examples(export: Export, allow_cut_history: bool) -> Iterator[tuple[int, Example | UnusableRow]]:
    previous = None
    for batch in export.batches():
        # A run has a line for each of a row's results.
        by_version = {line["version_id"]: line for line in batch if line["row_id"] != previous}
        previous = batch[-1]["row_id"] if batch else previous
        cut = {} if allow_cut_history else histories.cut_columns(by_version)
        for pk, cells in histories.with_whole_history({pk: line["cells"] for pk, line in by_version.items()}):
            try:
                result: Example | UnusableRow = example(cells)
                if "history" in cut.get(pk, ()):
                    result = CutHistory("has only the end of its history")
            except UnusableRow as reason:
                result = reason
            yield by_version[pk]["row_id"], result


def _messages(cells: Cells, name: str) -> list[ChatMessage]:
    given = _parsed(cells.get(name)) or []
    if not isinstance(given, list) or not all(isinstance(m, dict) and m.get("role") in _ROLES for m in given):
        raise UnusableRow(f"has a `{name}` cell that is not a list of chat messages")
    messages = [{key: message[key] for key in _KEYS if message.get(key) is not None} for message in given]
    if not all(message.keys() & {"content", "tool_calls", "function_call"} for message in messages):
        raise UnusableRow(f"has a message with no content in `{name}`")
    return messages


def _has(cells: Cells, name: str) -> bool:
    return cells.get(name) not in (None, "")


def _parsed(cell: Any) -> Any:
    """A table that was imported holds its lists as text."""
    return jsontext.parse_if_json(cell) if isinstance(cell, str) else cell


def _message(role: str, content: Any) -> ChatMessage:
    return {"role": role, "content": jsontext.as_text(content)}
