"""Rows as examples for OpenAI's chat fine-tuning."""

from collections.abc import Iterator
from itertools import dropwhile
from typing import Any

from django.core.exceptions import ValidationError

from autopop.datasets import histories
from autopop.datasets.exports.contents import Export
from autopop.db.bulk import Record
from autopop.text import jsontext

NAMED_ROWS = 3
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id", "function_call", "weight")


class Unusable(Exception):
    pass


class Refused(ValidationError):
    def __init__(self, message: str, *, can_skip: bool, has_cut: bool) -> None:
        super().__init__({"format": message})
        self.can_skip, self.has_cut = can_skip, has_cut


class CutHistory(Unusable):
    """The row could be an example, but its answer may rest on messages that the example would lack."""


def check(lines: Export, *, skip_unusable: bool, allow_cut_history: bool) -> None:
    """Reads the rows through, because a refusal cannot follow the start of the file."""
    usable, unusable, cut, reasons = 0, 0, 0, list[str]()
    for row_id, made in _examples(lines, allow_cut_history):
        if isinstance(made, Unusable):
            unusable += 1
            cut += isinstance(made, CutHistory)
            reasons = [*reasons, f"Row {row_id} {made}."][:NAMED_ROWS]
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
        raise Refused(" ".join([problem, *reasons, *cures]), can_skip=bool(usable), has_cut=bool(cut))


def as_examples(lines: Export, *, skip_unusable: bool, allow_cut_history: bool) -> Iterator[bytes]:
    for row_id, made in _examples(lines, allow_cut_history):
        if not isinstance(made, Unusable):
            yield jsontext.encode(made) + b"\n"
        elif not skip_unusable:
            raise ValidationError(f"Row {row_id} has changed meanwhile, and {made}.")


def example(cells: Record) -> Record:
    answer = next((cells[name] for name in ("expected", "output") if _has(cells, name)), None)
    if own := _messages(cells, "messages"):
        is_answered = any(message["role"] == "assistant" for message in own)
        if own[-1]["role"] != "assistant" and (
            _has(cells, "expected") if is_answered else answer is not None
        ):
            own.append(_said("assistant", answer))
    elif not _has(cells, "input"):
        raise Unusable("has neither `messages` nor `input`")
    elif answer is None:
        raise Unusable("has neither `expected` nor `output`")
    else:
        own = [_said("user", cells["input"]), _said("assistant", answer)]

    # A history is a window, which may start with results whose calls it has cut off.
    messages = [*dropwhile(lambda message: message["role"] == "tool", _messages(cells, "history")), *own]
    if _has(cells, "system") and messages[0]["role"] not in ("system", "developer"):
        messages.insert(0, _said("system", cells["system"]))
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    if not messages:
        raise Unusable("has no answer from the assistant")
    if any(message["role"] == "tool" and "tool_call_id" not in message for message in messages):
        raise Unusable("has a tool's result with no `tool_call_id`")
    tools = _parsed(cells.get("tools"))
    has_tools = isinstance(tools, list) and tools and all(isinstance(tool, dict) for tool in tools)
    return {"messages": messages, "tools": tools} if has_tools else {"messages": messages}


def _examples(lines: Export, allow_cut_history: bool) -> Iterator[tuple[int, Record | Unusable]]:
    previous = None
    for batch in lines.batches():
        # A run has a line for each of a row's results.
        by_version = {line["version_id"]: line for line in batch if line["row_id"] != previous}
        previous = batch[-1]["row_id"] if batch else previous
        cut = {} if allow_cut_history else histories.cut_columns(by_version)
        for pk, cells in histories.with_whole_history({pk: line["cells"] for pk, line in by_version.items()}):
            try:
                made: Record | Unusable = example(cells)
                if "history" in cut.get(pk, ()):
                    made = CutHistory("has only the end of its history")
            except Unusable as reason:
                made = reason
            yield by_version[pk]["row_id"], made


def _messages(cells: Record, name: str) -> list[Record]:
    given = _parsed(cells.get(name)) or []
    if not isinstance(given, list) or not all(isinstance(m, dict) and m.get("role") in _ROLES for m in given):
        raise Unusable(f"has a `{name}` cell that is not a list of chat messages")
    messages = [{key: message[key] for key in _KEYS if message.get(key) is not None} for message in given]
    if not all(message.keys() & {"content", "tool_calls", "function_call"} for message in messages):
        raise Unusable(f"has a message with no content in `{name}`")
    return messages


def _has(cells: Record, name: str) -> bool:
    return cells.get(name) not in (None, "")


def _parsed(cell: Any) -> Any:
    """A table that was imported holds its lists as text."""
    return jsontext.parse_if_json(cell) if isinstance(cell, str) else cell


def _said(role: str, content: Any) -> Record:
    return {"role": role, "content": jsontext.as_text(content)}
