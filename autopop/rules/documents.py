"""Loads the messages of sessions and turns, and makes the documents that mappings read."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby, starmap
from operator import attrgetter
from typing import Any

from django.db import connection

from autopop.models.traffic import MESSAGE_CONTENT
from autopop.rules import cells
from autopop.rules.cells import StoredMessage
from autopop.rules.units import Unit

_COLUMNS = [name for name in StoredMessage.__struct_fields__ if name != "chat"]
# Most messages have no tags, and a null is much quicker to read than an empty array.
_READ_AS = {"content": MESSAGE_CONTENT, "metadata": "metadata::json", "tags": "nullif(tags, '{}')"}
_SELECTED = ", ".join(_READ_AS.get(column, column) for column in _COLUMNS)

# The wanted turns, and before them the last turn that holds a system prompt.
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
# Every turn but the last has at least two messages.
_HISTORY_TURNS = cells.HISTORY_MESSAGES // 2


# Made on demand, so that a caller can stop early, and one that cannot be made fails alone.
Document = Callable[[], dict[str, Any]]


def load(units: Sequence[Unit]) -> dict[Unit, Document]:
    """Each unit's document. One whose messages have gone since it was listed is left out."""
    by_session: dict[int, dict[int | None, Unit]] = defaultdict(dict)
    for unit in units:
        by_session[unit.session["id"]][unit.turn] = unit
    documents: dict[Unit, Document] = {}
    for session_id, messages in _messages(by_session).items():
        wanted = by_session[session_id]
        if whole := wanted.get(None):
            documents[whole] = partial(cells.session_document, whole.session, messages)
        else:
            documents.update(_turn_documents(wanted, messages))
    return {unit: documents[unit] for unit in units if unit in documents}


def _messages(by_session: dict[int, dict[int | None, Unit]]) -> dict[int, list[StoredMessage]]:
    if not by_session:
        return {}
    firsts = [min(turn or 0 for turn in turns) - _HISTORY_TURNS for turns in by_session.values()]
    lasts = [max(turn or 2**31 - 1 for turn in turns) for turns in by_session.values()]
    with connection.cursor() as cursor:
        cursor.execute(_MESSAGES, [list(by_session), firsts, lasts])
        found = sorted(starmap(StoredMessage, cursor.fetchall()), key=attrgetter("position"))
    messages: dict[int, list[StoredMessage]] = defaultdict(list)
    for message in found:
        messages[message.session_id].append(message)
    return messages


def _turn_documents(wanted: dict[int | None, Unit], messages: list[StoredMessage]) -> dict[Unit, Document]:
    documents: dict[Unit, Document] = {}
    earlier: list[StoredMessage] = []
    prompt: list[StoredMessage] = []
    for turn, grouped in groupby(messages, attrgetter("turn")):
        spoken, prompt_when_answered = [], prompt
        for message in grouped:
            if message.role == "system":
                continues = prompt and prompt[-1].position == message.position - 1
                prompt = [*prompt, message] if continues else [message]
            else:
                spoken.append(message)
                if message.role == "assistant":
                    prompt_when_answered = prompt
        if spoken and (unit := wanted.get(turn)):
            history = earlier[-cells.HISTORY_MESSAGES :]
            documents[unit] = partial(
                cells.turn_document, unit.session, spoken, history=history, prompt=prompt_when_answered
            )
        earlier += spoken
    return documents
