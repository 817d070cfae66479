"""Builds the document of a session or turn, and applies a rule's mapping to it to get a row's cells.

A document is a dict with the keys in `FIELDS`. For example, the mapping `{"question": "input", "plan":
"metadata.plan"}` turns the document `{"input": "Hi", "metadata": {"plan": "pro"}, ...}` into the cells
`{"question": "Hi", "plan": "pro"}`.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, starmap
from operator import attrgetter
from typing import Any, NamedTuple

from django.db import connection

from autopop.datasets.append import RowInput
from autopop.datasets.histories import CELL_MESSAGES
from autopop.models import Mode, Rule
from autopop.models.traffic import MESSAGE_CONTENT
from autopop.rules.selection import TrafficItem
from autopop.text import jsontext, mapping
from autopop.traffic.prices import rounded_cost
from autopop.traffic.records import FeedbackEntry, SessionRecord, StoredMessage
from autopop.traffic.transcript import system_prompt

logger = logging.getLogger(__name__)

BATCH_BYTES = 64 * 1024 * 1024
_DEFAULT_CELLS: dict[str, tuple[str, ...]] = {
    Mode.MESSAGE: ("input", "output", "history", "system", "tool_calls", "context", "metadata"),
    Mode.SESSION: ("input", "output", "messages", "system", "tool_calls", "context", "metadata"),
}
_TOTALS = ("tokens", "input_tokens", "output_tokens", "cost", "latency_ms")
_OTHER_FIELDS = ("session_id", "user", "tags", "model", *_TOTALS, "error", "started_at", "feedback")

DEFAULT_MAPPING = {mode: {name: name for name in names} for mode, names in _DEFAULT_CELLS.items()}
FIELDS: dict[str, tuple[str, ...]] = {
    Mode.MESSAGE: (*_DEFAULT_CELLS[Mode.MESSAGE], "messages", "turn", *_OTHER_FIELDS),
    Mode.SESSION: (*_DEFAULT_CELLS[Mode.SESSION], *_OTHER_FIELDS),
}

_COLUMNS = [name for name in StoredMessage.__struct_fields__ if name != "chat"]
# Most messages have no tags, and a null is much quicker to read than an empty array.
_READ_AS = {"content": MESSAGE_CONTENT, "metadata": "metadata::json", "tags": "nullif(tags, '{}')"}
_SELECTED = ", ".join(_READ_AS.get(column, column) for column in _COLUMNS)

# Selects the wanted turns, and the last system prompt before them.
_MESSAGES = f"""
SELECT message.* FROM unnest(%s::bigint[], %s::int[], %s::int[]) AS wanted (id, first, last), LATERAL (
    SELECT {_SELECTED} FROM autopop_message m
    WHERE session_id = wanted.id AND NOT retired AND turn BETWEEN wanted.first AND wanted.last
    UNION ALL
    SELECT {_SELECTED} FROM autopop_message m
    WHERE wanted.first > 0 AND session_id = wanted.id AND NOT retired AND role = 'system' AND turn = (
        SELECT max(turn) FROM autopop_message
        WHERE session_id = wanted.id AND NOT retired AND role = 'system' AND turn < wanted.first
    )
) AS message
"""
# Enough turns to fill the history cell, at two messages or more each, and one to see if it leaves any out.
_HISTORY_TURNS = CELL_MESSAGES // 2 + 1


# Documents are built on demand, so that a caller can stop early and one bad document fails alone.
DocumentBuilder = Callable[[], dict[str, Any]]
Messages = Sequence[StoredMessage]


class MappedItems(NamedTuple):
    inputs: dict[TrafficItem, RowInput]
    unreadable: dict[TrafficItem, str]  # The error for each item whose cells could not be made.


def map_items(rule: Rule, items: Sequence[TrafficItem]) -> MappedItems:
    """Map the first items, up to `BATCH_BYTES`. Rows repeat prompts, so they can far outweigh messages."""
    columns = rule.mapping or DEFAULT_MAPPING[rule.mode]
    mapped, size = MappedItems({}, {}), 0
    for item, make_document in load(items).items():
        try:
            values = mapping.apply(columns, make_document())
            encoded = jsontext.encode_sorted(values)
        except Exception as error:
            logger.warning("Could not read session %s: %s", item.session["id"], type(error).__name__)
            mapped.unreadable[item] = f"Its messages could not be read. {type(error).__name__}: {error}"[:500]
            continue
        mapped.inputs[item] = RowInput(
            cells=values,
            identity=item.identity,
            occurred_at=item.occurred_at,
            session_id=item.session["id"],
            turn=item.turn,
            source_revision=item.revision,
            encoded=encoded,
        )
        if (size := size + len(encoded)) > BATCH_BYTES:
            break
    return mapped


def load(items: Sequence[TrafficItem]) -> dict[TrafficItem, DocumentBuilder]:
    """Load the messages for each item's document. An item whose messages have since gone is left out."""
    by_session: dict[int, dict[int | None, TrafficItem]] = defaultdict(dict)
    for item in items:
        by_session[item.session["id"]][item.turn] = item
    documents: dict[TrafficItem, DocumentBuilder] = {}
    ranges = {
        pk: (min(turn or 0 for turn in turns) - _HISTORY_TURNS, max(turn or 2**31 - 1 for turn in turns))
        for pk, turns in by_session.items()
    }
    for session_id, messages in load_messages(ranges).items():
        wanted = by_session[session_id]
        if session_item := wanted.get(None):
            documents[session_item] = partial(_session_document, session_item.session, messages)
        else:
            documents.update(_turn_documents(wanted, messages))
    return {item: documents[item] for item in items if item in documents}


def load_messages(ranges: Mapping[int, tuple[int, int]]) -> dict[int, list[StoredMessage]]:
    """Load each session's messages in a range of turns, and the system prompt before that range."""
    if not ranges:
        return {}
    firsts, lasts = map(list, zip(*ranges.values(), strict=True))
    with connection.cursor() as cursor:
        cursor.execute(_MESSAGES, [list(ranges), firsts, lasts])
        found = sorted(starmap(StoredMessage, cursor.fetchall()), key=attrgetter("position"))
    messages: dict[int, list[StoredMessage]] = defaultdict(list)
    for message in found:
        messages[message.session_id].append(message)
    return messages


def _turn_documents(
    wanted: dict[int | None, TrafficItem], messages: Messages
) -> Iterator[tuple[TrafficItem, DocumentBuilder]]:
    earlier: list[StoredMessage] = []
    prompt: list[StoredMessage] = []
    for turn, grouped in groupby(messages, attrgetter("turn")):
        dialogue, prompt_when_answered = [], prompt
        for message in grouped:
            if message.role == "system":
                continues = prompt and prompt[-1].position == message.position - 1
                prompt = [*prompt, message] if continues else [message]
            else:
                dialogue.append(message)
                if message.role == "assistant":
                    prompt_when_answered = prompt
        if dialogue and (item := wanted.get(turn)):
            history = earlier[-CELL_MESSAGES:]
            item.dialogue, item.has_long_history = earlier, len(earlier) > CELL_MESSAGES
            yield item, partial(_turn_document, item.session, dialogue, history, prompt_when_answered)
        earlier += dialogue


def _session_document(session: SessionRecord, messages: Messages) -> dict[str, Any]:
    first_turn = [message for message in messages if message.turn == 1]
    last_answer = max((i for i, message in enumerate(messages) if message.role == "assistant"), default=None)
    prompt = system_prompt([message.chat for message in messages[:last_answer]])
    return _document(session, messages, input_turn=first_turn, prompt=prompt)


def _turn_document(
    session: SessionRecord, turn: Messages, history: Messages, prompt: Messages
) -> dict[str, Any]:
    document = _document(session, turn, input_turn=turn, prompt=[message.chat for message in prompt])
    document["history"] = [message.chat for message in history]
    document["feedback"] = _feedback_on(session["feedback"], turn)
    document["turn"] = turn[0].turn
    return document


def _document(
    session: SessionRecord, messages: Messages, *, input_turn: Messages, prompt: Sequence[dict[str, Any]]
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
        "input": _joined([message.chat for message in input_turn if message.role == "user"]),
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


def _feedback_on(entries: Sequence[FeedbackEntry], turn: Messages) -> list[FeedbackEntry]:
    """Return the feedback on the turn's messages, and the feedback on the whole session."""
    if not entries:
        return []
    named = {None, *(name for message in turn for name in (message.external_id, message.position))}
    return [entry for entry in entries if entry.get("message_id", entry.get("position")) in named]


def _flat_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"]
    arguments = jsontext.parse_if_json(function["arguments"])
    return {"id": call["id"], "name": function["name"], "arguments": arguments}


def _joined(chats: Sequence[dict[str, Any]]) -> str | None:
    return "\n\n".join([chat["content"] for chat in chats]) if chats else None
