"""What a rule's mapping sees of a session or a turn, and the cells that it gives by default."""

from collections.abc import Sequence
from typing import Any

import msgspec

from autopop.db.bulk import Record
from autopop.models import Mode
from autopop.text import jsontext
from autopop.traffic.prices import rounded_cost
from autopop.traffic.transcript import system_prompt

_DEFAULT_CELLS: dict[str, tuple[str, ...]] = {
    Mode.MESSAGE: ("input", "output", "history", "system", "tool_calls", "context", "metadata"),
    Mode.SESSION: ("input", "output", "messages", "system", "tool_calls", "context", "metadata"),
}
_TOTALS = ("tokens", "input_tokens", "output_tokens", "cost", "latency_ms")
_MORE = ("session_id", "user", "tags", "model", *_TOTALS, "error", "started_at", "feedback")

DEFAULT_MAPPING = {mode: {name: name for name in names} for mode, names in _DEFAULT_CELLS.items()}
FIELDS: dict[str, tuple[str, ...]] = {
    Mode.MESSAGE: (*_DEFAULT_CELLS[Mode.MESSAGE], "messages", "turn", *_MORE),
    Mode.SESSION: (*_DEFAULT_CELLS[Mode.SESSION], *_MORE),
}


class StoredMessage(msgspec.Struct, gc=False):
    """A message as rules read it. This takes a fraction of a dict's time to make."""

    id: int
    session_id: int
    position: int
    turn: int
    role: str
    content: str
    tool_calls: list[dict[str, Any]] | None
    tool_call_id: str
    name: str
    model: str
    tokens: int | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    latency_ms: float | None
    error: str
    tags: list[str] | None
    metadata: dict[str, Any] | None
    context: Any
    external_id: str
    chat: Record = {}

    def __post_init__(self) -> None:
        self.chat = {"role": self.role, "content": self.content}
        if self.name:
            self.chat["name"] = self.name
        if self.tool_calls:
            self.chat["tool_calls"] = self.tool_calls
        if self.tool_call_id:
            self.chat["tool_call_id"] = self.tool_call_id
        if self.error:
            self.chat["error"] = self.error


def session_document(session: Record, messages: Sequence[StoredMessage]) -> dict[str, Any]:
    first_turn = [message for message in messages if message.turn == 1]
    prompt = system_prompt([message.chat for message in _until_answered(messages)])
    return _document(session, messages, asked=first_turn, prompt=prompt)


def turn_document(
    session: Record,
    messages: Sequence[StoredMessage],
    *,
    history: Sequence[StoredMessage],
    prompt: Sequence[StoredMessage],
) -> dict[str, Any]:
    document = _document(session, messages, asked=messages, prompt=[message.chat for message in prompt])
    document["history"] = [message.chat for message in history]
    document["feedback"] = _feedback_on(session["feedback"], messages)
    document["turn"] = messages[0].turn
    return document


def _document(
    session: Record,
    messages: Sequence[StoredMessage],
    *,
    asked: Sequence[StoredMessage],
    prompt: Sequence[Record],
) -> dict[str, Any]:
    output = model = error = tokens = input_tokens = output_tokens = cost = latency = None
    tool_calls: list[dict[str, Any]] = []
    context: list[Any] = []
    metadata, tags = session["metadata"], session["tags"]
    more_metadata: dict[str, Any] = {}
    more_tags: list[str] = []
    for message in messages:
        if message.role == "assistant":
            output = message.content or output or ""
        elif message.role == "tool":
            context.append(message.content)
        if message.tool_calls:
            tool_calls += map(_flat_call, message.tool_calls)
        if (retrieved := message.context) is not None:
            context += retrieved if isinstance(retrieved, list) else [retrieved]
        if message.metadata:
            more_metadata.update(message.metadata)
        if message.tags:
            more_tags += message.tags
        if message.tokens is not None:
            tokens = (tokens or 0) + message.tokens
        if message.input_tokens is not None:
            input_tokens = (input_tokens or 0) + message.input_tokens
        if message.output_tokens is not None:
            output_tokens = (output_tokens or 0) + message.output_tokens
        if message.cost is not None:
            cost = (cost or 0) + message.cost
        if message.latency_ms is not None:
            latency = (latency or 0) + message.latency_ms
        model = message.model or model
        error = message.error or error
    return {
        "input": _joined([message.chat for message in asked if message.role == "user"]),
        "output": output,
        "messages": [message.chat for message in messages],
        "system": _joined(prompt),
        "tool_calls": tool_calls,
        "context": context,
        "metadata": metadata | more_metadata if more_metadata else metadata,
        "session_id": session["external_id"],
        "user": session["user"] or None,
        "tags": list(dict.fromkeys(tags + more_tags)) if more_tags else tags,
        "model": model,
        "tokens": tokens,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cost": rounded_cost(cost),
        "latency_ms": latency,
        "error": error,
        "feedback": session["feedback"],
        "started_at": session["started_at"].isoformat(),
    }


def _feedback_on(entries: Sequence[Record], turn: Sequence[StoredMessage]) -> list[Record]:
    """That on the turn's messages, and that on the whole session."""
    if not entries:
        return []
    named = {None, *(name for message in turn for name in (message.external_id, message.position))}
    return [entry for entry in entries if entry.get("message_id", entry.get("position")) in named]


def _until_answered(messages: Sequence[StoredMessage]) -> Sequence[StoredMessage]:
    answers = [index for index, message in enumerate(messages) if message.role == "assistant"]
    return messages[: answers[-1]] if answers else messages


def _flat_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    arguments = jsontext.parse_if_json(function["arguments"])
    return {"id": call["id"], "name": function["name"], "arguments": arguments}


def _joined(chats: Sequence[Record]) -> str | None:
    return "\n\n".join([chat["content"] for chat in chats]) if chats else None
