"""Gives the rows of long conversations their whole history, reading only the turns that a dataset lacks.

A history cell holds only the last messages. The rest is a chain of `HistoryTurn` records, which rows share.
For example, if turn 40 has a row, then turns 1 to 39 are stored, and the row for turn 41 adds only turn 40.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

from django.db import connection

from autopop.datasets import histories
from autopop.datasets.append import RowInput
from autopop.datasets.records import ChainEnd, HistoryColumns, HistoryTurnRecord
from autopop.db import bulk
from autopop.models import Dataset, HistoryTurn, Mode, Rule
from autopop.rules import documents
from autopop.rules.selection import TrafficItem
from autopop.text import mapping
from autopop.traffic.records import StoredMessage

# A change retires every message from the first that differs. So a stored turn is still valid for as long as
# the message after it is not retired. OFFSET 0 makes Postgres look each such message up by its id.
_STILL_VALID = """
SELECT stored.next_message_pk, message.turn, stored.id, stored.total_size
FROM autopop_historyturn AS stored, LATERAL (
    SELECT turn FROM autopop_message WHERE id = stored.next_message_pk AND NOT retired OFFSET 0
) AS message
WHERE dataset_id = %(dataset)s AND session_pk = wanted.id AND masks = %(masks)s::varchar[]
"""
# The stored turns that lead up to the wanted messages, and the last one before those.
_STORED_TURNS = f"""
SELECT wanted.id, found.*
FROM unnest(%(ids)s::bigint[], %(firsts)s::bigint[], %(lasts)s::bigint[]) AS wanted (id, first, last),
LATERAL (
    ({_STILL_VALID} AND next_message_pk < wanted.first ORDER BY next_message_pk DESC LIMIT 1)
    UNION ALL
    ({_STILL_VALID} AND next_message_pk BETWEEN wanted.first AND wanted.last)
) AS found ORDER BY found.next_message_pk, found.id
"""


def attach(rule: Rule, dataset: Dataset, inputs: Mapping[TrafficItem, RowInput]) -> None:
    """Set each input's `history`. The caller locks the dataset, and then checks that no session changed."""
    if rule.mode != Mode.MESSAGE:
        return
    columns = _history_columns(rule)
    long = [item for item in inputs if item.has_long_history] if any(columns.values()) else []
    ends, unsaved = _chains(dataset, long) if long else ({}, {})
    whole, cut = histories.History(None, {}), histories.History(None, dict.fromkeys(columns))
    for item, row_input in inputs.items():
        if not item.has_long_history:
            row_input.history = whole
        elif item.message_id in ends:
            row_input.history = histories.History(ends[item.message_id]["id"], columns, unsaved)
        else:
            row_input.history = cut


def _history_columns(rule: Rule) -> HistoryColumns:
    """Map each column that reads the history to its path, or to None if the path reads other fields too."""
    return {
        column: path if fields == {histories.FIELD} else None
        for column, path in (rule.mapping or documents.DEFAULT_MAPPING[rule.mode]).items()
        if histories.FIELD in (fields := mapping.fields_read(path))
    }


def _chains(
    dataset: Dataset, items: Sequence[TrafficItem]
) -> tuple[dict[int, ChainEnd], dict[int, HistoryTurnRecord]]:
    """Return the turns by the id of the message that follows each, and the new turns by their own ids."""
    by_session: dict[int, list[TrafficItem]] = defaultdict(list)
    for item in sorted(items, key=attrgetter("turn")):
        by_session[item.session["id"]].append(item)
    ends: dict[int, ChainEnd] = {}
    newest: dict[int, ChainEnd] = {}  # Each session's last turn so far.
    next_turns = {}
    for session_id, message_id, number, pk, size in _stored_turns(dataset, by_session):
        ends[message_id] = newest[session_id] = {"id": pk, "total_size": size}
        next_turns[session_id] = number

    pairs = _unstored_turns(by_session, next_turns)
    unsaved = {}
    for pk, (turn, following) in zip(bulk.reserve_ids(HistoryTurn, len(pairs)), pairs, strict=True):
        unsaved[pk] = ends[following.id] = newest[following.session_id] = histories.new_turn(
            dataset,
            [message.chat for message in turn],
            previous=newest.get(following.session_id),
            id=pk,
            session_pk=following.session_id,
            next_message_pk=following.id,
        )
    return ends, unsaved


def _unstored_turns(
    by_session: Mapping[int, Sequence[TrafficItem]], first_turns: Mapping[int, int]
) -> list[tuple[list[StoredMessage], StoredMessage]]:
    """Each turn from a session's first unstored one on, with the message that follows it."""
    # The latest turns were loaded for the rows' cells, so only a gap before those may be left to read.
    ranges = {pk: (first_turns.get(pk, 0), items[0].dialogue[0].turn - 1) for pk, items in by_session.items()}
    gaps = documents.load_messages({pk: turns for pk, turns in ranges.items() if turns[0] <= turns[1]})
    pairs = []
    for pk, items in by_session.items():
        first, last = first_turns.get(pk, 0), items[-1].turn or 0
        messages = [*gaps.get(pk, ()), *items[0].dialogue]
        dialogue = (each for each in messages if each.role != "system" and first <= each.turn <= last)
        turns = (list(turn) for _, turn in groupby(dialogue, attrgetter("turn")))
        pairs += [(turn, following[0]) for turn, following in pairwise(turns)]
    return pairs


def _stored_turns(dataset: Dataset, by_session: Mapping[int, Sequence[TrafficItem]]) -> list[tuple[int, ...]]:
    parameters: dict[str, Any] = {
        "dataset": dataset.pk,
        "masks": sorted(dataset.masks),
        "ids": bulk.array(by_session),
        "firsts": bulk.array(items[0].pk for items in by_session.values()),
        "lasts": bulk.array(items[-1].pk for items in by_session.values()),
    }
    with connection.cursor() as cursor:
        cursor.execute(_STORED_TURNS, parameters)
        return list(cursor.fetchall())
