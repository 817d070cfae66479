"""Loads the messages of sessions and turns, and makes the documents that mappings read."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby, starmap
from operator import attrgetter
from typing import Any

from django.db import connection

from autopop.datasets.histories import CELL_MESSAGES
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
# Every turn but the last has at least two messages. One turn more shows whether the cell leaves any out.
_HISTORY_TURNS = CELL_MESSAGES // 2 + 1


# Made on demand, so that a caller can stop early, and one that cannot be made fails alone.
Document = Callable[[], dict[str, Any]]


def load(units: Sequence[Unit]) -> dict[Unit, Document]:
    """Each unit's document. One whose messages have gone since it was listed is left out."""
    by_session: dict[int, dict[int | None, Unit]] = defaultdict(dict)
    for unit in units:
        by_session[unit.session["id"]][unit.turn] = unit
    documents: dict[Unit, Document] = {}
    ranges = {
        pk: (min(turn or 0 for turn in turns) - _HISTORY_TURNS, max(turn or 2**31 - 1 for turn in turns))
        for pk, turns in by_session.items()
    }
    for session_id, messages in load_messages(ranges).items():
        wanted = by_session[session_id]
        if whole := wanted.get(None):
            documents[whole] = partial(cells.session_document, whole.session, messages)
        else:
            documents.update(_turn_documents(wanted, messages))
    return {unit: documents[unit] for unit in units if unit in documents}


def load_messages(ranges: Mapping[int, tuple[int, int]]) -> dict[int, list[StoredMessage]]:
    """By session, the messages from its first wanted turn to its last, and the system prompt before them."""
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
            history = earlier[-CELL_MESSAGES:]
            unit.loaded, unit.has_long_history = earlier, len(earlier) > CELL_MESSAGES
            documents[unit] = partial(
                cells.turn_document, unit.session, spoken, history=history, prompt=prompt_when_answered
            )
        earlier += spoken
    return documents
