"""Stores the whole history of a row, whose `history` cell holds only the last 20 messages.

A dataset stores each earlier turn of a long conversation once, as a `HistoryTurn` that names the turn before
it. A row version points at the end of such a chain, and lists the columns that it completes:

    turn 1 <- turn 2 <- ... <- turn 29 <- turn 30
                               ^          ^
                               |          the row of turn 31, {"history": "history"}
                               the row of turn 30, {"history": "history"}

So a new turn adds one record. A regenerated turn starts a branch, and older versions keep the old one.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from django.db.models import BooleanField, F, QuerySet
from django.db.models.expressions import RawSQL

from autopop.datasets.records import Cells, ChainEnd, ChatMessage, HistoryColumns, HistoryTurnRecord
from autopop.db import batches, bulk
from autopop.models import Dataset, HistoryTurn, RowVersion
from autopop.text import jsontext, mapping, personal_data

Turns = dict[int, tuple[int | None, list[ChatMessage]]]  # by id, the previous turn's id and the messages

FIELD = "history"
CELL_MESSAGES = 20
BATCH_BYTES = 16 * 1024 * 1024
MASK_BATCH_TURNS = 200
# The bytes of memory that a parsed message takes besides its text. This bounds a batch of short messages.
MESSAGE_OVERHEAD = 200

# Each step is a subquery, so that it stays a look-up by key whatever the table's statistics say.
_IN_CHAINS = """id = ANY(ARRAY(
    WITH RECURSIVE chain (id) AS (
        SELECT unnest(%s::bigint[])
        UNION
        SELECT (SELECT previous_id FROM autopop_historyturn WHERE id = chain.id) FROM chain
    )
    SELECT id FROM chain
))"""


class History(NamedTuple):
    """The history of a new row version: the last turn of its chain, and the columns that the chain fills."""

    end_id: int | None = None
    columns: HistoryColumns | None = None
    # Turns by id, which are stored only if a version comes to need them.
    unsaved: Mapping[int, HistoryTurnRecord] = {}


NONE = History()


def new_turn(
    dataset: Dataset,
    messages: list[ChatMessage],
    *,
    previous: ChainEnd | None,
    id: int,
    session_pk: int,
    next_message_pk: int,
) -> HistoryTurnRecord:
    """Returns the masked record of a turn, without storing it."""
    masked = _masked(messages, dataset.masks)
    size = len(jsontext.encode(masked)) + MESSAGE_OVERHEAD * len(masked)
    return {
        "id": id,
        "dataset_id": dataset.pk,
        "previous_id": previous["id"] if previous else None,
        "messages": masked,
        "masks": sorted(dataset.masks),
        "total_size": size + (previous["total_size"] if previous else 0),
        "session_pk": session_pk,
        "next_message_pk": next_message_pk,
    }


def store(histories: Sequence[History]) -> None:
    """Stores the unsaved turns that these histories reach. The caller locks the dataset."""
    needed: dict[int, HistoryTurnRecord] = {}
    for pk, _, unsaved in histories:
        while pk is not None and pk in unsaved and pk not in needed:
            needed[pk] = unsaved[pk]
            pk = unsaved[pk]["previous_id"]
    bulk.insert(HistoryTurn, [needed[pk] for pk in sorted(needed)])


def after_edits(dataset: Dataset, edits: Mapping[int, Cells], *, by_people: bool) -> dict[int, History]:
    """Takes new, masked cells by the id of the version that they replace, and returns their histories.

    If a person changed a history cell, the cell becomes the whole history. Erasure and masking change the
    stored turns along with the cell, so after their edits the row keeps its chain.
    """
    if not edits:
        return {}
    kept = {pk: History(None, {}) for pk in edits}
    partial = {pk: columns for pk, columns in _partial_columns(edits).items() if columns}
    versions = RowVersion.objects.filter(pk__among=partial).values_list("pk", "history", "cells")
    for pk, end_id, old in versions:
        columns = {
            name: path
            for name, path in partial[pk].items()
            if name in edits[pk]
            and (not by_people or edits[pk][name] in (old.get(name), _masked(old.get(name), dataset.masks)))
        }
        kept[pk] = History(end_id if any(columns.values()) else None, columns)
    return kept


def copies_for(dataset: Dataset, versions: Sequence[RowVersion], *, masks: Collection[str]) -> list[History]:
    """Returns a history in this dataset for each version of another, whose `masks` apply too.

    The turns that the dataset has already are shared. The caller locks both datasets.
    """
    ends = {version.history_id for version in versions if version.history_id}
    if not ends:
        return [History(None, version.history_columns) for version in versions]
    turns, all_masks = list(_chains(ends).defer("messages").order_by("pk")), {*masks, *dataset.masks}
    stored = HistoryTurn.objects.filter(
        dataset=dataset,
        session_pk__among={turn.session_pk for turn in turns},
        next_message_pk__among={turn.next_message_pk for turn in turns},
    )
    shared = {
        (next_pk, frozenset(applied)): pk
        for pk, next_pk, applied in stored.values_list("pk", "next_message_pk", "masks")
    }
    new_ids: dict[int | None, int] = {
        turn.pk: pk
        for turn in turns
        if (pk := shared.get((turn.next_message_pk, frozenset(all_masks.union(turn.masks)))))
    }
    missing = {turn.pk: turn for turn in turns if turn.pk not in new_ids}
    new_ids.update(zip(missing, bulk.reserve_ids(HistoryTurn, len(missing)), strict=True))
    messages = dict(HistoryTurn.objects.filter(pk__among=missing).values_list("pk", "messages"))
    unsaved: dict[int, HistoryTurnRecord] = {
        new_ids[pk]: {
            "id": new_ids[pk],
            "dataset_id": dataset.pk,
            "previous_id": new_ids.get(turn.previous_id),
            "messages": _masked(messages[pk], all_masks.difference(turn.masks)),
            "masks": sorted(all_masks.union(turn.masks)),
            "total_size": turn.total_size,
            "session_pk": turn.session_pk,
            "next_message_pk": turn.next_message_pk,
        }
        for pk, turn in missing.items()
    }
    return [History(new_ids.get(each.history_id), each.history_columns, unsaved) for each in versions]


def with_whole_history(cells: Mapping[int, Cells]) -> Iterator[tuple[int, Cells]]:
    """Takes cells by version id, and yields them in that order with whole histories in their columns."""
    chained = RowVersion.objects.filter(pk__among=cells, history__isnull=False).values(
        "id", "history_id", "history_columns", total=F("history__total_size"), masks=F("dataset__masks")
    )
    versions = {version["id"]: version for version in chained}
    sizes = {pk: version["total"] for pk, version in versions.items()}
    for batch in batches.split(cells, size=lambda pk: sizes.get(pk, 0), budget=BATCH_BYTES):
        wanted = [versions[pk] for pk in batch if pk in versions]
        turns = _load([each["history_id"] for each in wanted], wanted[0]["masks"]) if wanted else {}
        for pk in batch:
            whole = {}
            # An erasure may have deleted the turns since the version was read.
            if (version := versions.get(pk)) and version["history_id"] in turns:
                document = {FIELD: _messages(turns, version["history_id"])}
                for name, path in (version["history_columns"] or {}).items():
                    if path and name in cells[pk]:
                        whole[name] = mapping.resolve(path, document)
            yield pk, cells[pk] | whole


def whole_cells(version: RowVersion) -> Cells:
    return dict(with_whole_history({version.pk: version.cells}))[version.pk]


def cut_columns(version_ids: Collection[int]) -> dict[int, list[str]]:
    """Returns, by version id, the columns that hold only the end of a history whose start is not stored."""
    found = _partial_columns(version_ids)
    return {pk: [name for name, path in found.get(pk, {}).items() if not path] for pk in version_ids}


def erase(row_ids: Collection[int]) -> None:
    """Deletes the turns that only these rows need. The caller locks their datasets."""
    versions = RowVersion.objects.filter(row_id__among=row_ids, history__isnull=False)
    sessions = set(versions.values_list("dataset", "history__session_pk"))
    versions.update(history=None, history_columns={})
    for dataset_id, session_pk in sessions:
        turns = HistoryTurn.objects.filter(dataset=dataset_id, session_pk=session_pk)
        ids = set(turns.values_list("pk", flat=True))
        others = RowVersion.objects.filter(history_id__among=ids, history__isnull=False)
        needed = _chains(set(others.values_list("history", flat=True)))
        HistoryTurn.objects.filter(pk__among=ids.difference(needed.values_list("pk", flat=True))).delete()


def mask_stored(dataset: Dataset, *, after: int) -> int | None:
    """Masks the next batch of turns that lack one of the dataset's masks. Returns the last id, if any."""
    lacking = HistoryTurn.objects.filter(dataset=dataset).exclude(masks__contains=dataset.masks)
    batch = lacking.filter(pk__gt=after).order_by("pk").values_list("id", "messages", "masks")
    turns = list(batch[:MASK_BATCH_TURNS])
    changes = [
        {"id": pk, "messages": _masked(messages, dataset.masks), "masks": sorted({*masks, *dataset.masks})}
        for pk, messages, masks in turns
    ]
    bulk.update(HistoryTurn, changes)
    return turns[-1][0] if turns else None


def _partial_columns(version_ids: Collection[int]) -> dict[int, HistoryColumns]:
    versions = RowVersion.objects.filter(pk__among=version_ids, row__turn__isnull=False)
    stored = dict(versions.values_list("pk", "history_columns"))
    found = {pk: columns for pk, columns in stored.items() if columns is not None}
    # Release 0.1.0 did not record these columns, so for its versions they are inferred from the cells.
    older = RowVersion.objects.filter(pk__among=stored.keys() - found.keys())
    records = older.values_list("pk", "cells", "row__turn", "row__edited")
    for pk, cells, turn, is_edited in records.iterator(chunk_size=50):
        earlier_turns = (turn or 1) - 1
        found[pk] = {
            name: None
            for name, value in cells.items()
            if isinstance(value, list)
            and (len(value) == CELL_MESSAGES or (name == FIELD and earlier_turns and not is_edited))
            and _count_turns(value) not in (None, earlier_turns)
        }
    return found


def _count_turns(messages: list[Any]) -> int | None:
    """Counts the turns that start in the list. Returns None if it is not a list of chat messages."""
    if not all(isinstance(message, dict) and "role" in message for message in messages):
        return None
    roles = [None, *(message["role"] for message in messages)]
    return sum(before != "user" and role == "user" for before, role in pairwise(roles))


def _chains(end_ids: Collection[int]) -> QuerySet[HistoryTurn]:
    return HistoryTurn.objects.filter(RawSQL(_IN_CHAINS, [bulk.array(end_ids)], BooleanField()))


def _load(end_ids: Collection[int], masks: list[str]) -> Turns:
    """Loads whole chains, and applies any mask that was switched on after a turn was stored."""
    found = _chains(end_ids).values_list("pk", "previous", "messages", "masks")
    return {
        pk: (previous_id, _masked(messages, set(masks).difference(applied)))
        for pk, previous_id, messages, applied in found
    }


def _messages(turns: Turns, end_id: int | None) -> list[ChatMessage]:
    newest_first = []
    while end_id in turns:
        end_id, messages = turns[end_id]
        newest_first.append(messages)
    return [message for messages in reversed(newest_first) for message in messages]


def _masked(value: Any, masks: Collection[str]) -> Any:
    return personal_data.mask(value, masks) if masks else value
