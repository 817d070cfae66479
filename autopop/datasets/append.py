"""The append path. Every new row, and every new version of a row, is stored by `append`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple, TypeVar, cast
from uuid import UUID

from django.db import transaction
from django.db.models import F
from django.dispatch import Signal

from autopop import limits
from autopop.datasets import histories
from autopop.datasets.histories import History
from autopop.datasets.keys import RowKeys, is_hashed
from autopop.datasets.records import AppendedRow, Cells, RowRecord
from autopop.db import bulk, clock, counters
from autopop.errors import OverLimit
from autopop.models import Dataset, Metric, Row, RowOrigin, RowState, RowVersion
from autopop.models.base import prefer_indexes
from autopop.text import jsontext, personal_data
from autopop.text.hashing import hash_of

K = TypeVar("K")

# Sent after the commit, with `dataset_id` and the `row_ids` that got a first or a new version.
rows_appended = Signal()

# Sent inside the transaction, under the dataset's lock, with `dataset_id` and the `row_ids` whose
# cells are no longer current, because they were revised, retired or deleted.
rows_superseded = Signal()


@dataclass(slots=True)
class RowInput:
    """The cells for a new row or for a new version of one, and where they came from."""

    cells: Cells
    identity: UUID | None = None  # A dataset has at most one row with each identity.
    key: str = ""
    occurred_at: datetime | None = None
    session_id: int | None = None
    turn: int | None = None
    source_revision: int = 0
    edits_row: int | None = None
    is_automatic: bool = False  # Unlike a person's edit, this one lets rules go on refreshing the row.
    was_edited: bool = False  # The new row is a copy of one that a person edited, so rules leave it alone.
    encoded: bytes = b""  # The result of `encode_sorted(cells)`, if the caller has it already.
    history: History = histories.NONE  # An edit takes its history from the version that it replaces.


class AppendResult(NamedTuple):
    row_ids: list[int]  # There is one for each input, whether its row is new or not.
    added: list[int]
    revised: list[int]


@transaction.atomic
def append(
    *, dataset_id: int, rows: Sequence[RowInput], origin: RowOrigin, rule_id: int | None = None
) -> AppendResult:
    """Adds the rows that are new, and gives a new version to those that are edited or stale."""
    # Held until commit, so numbers become visible in order and a config's cursor cannot pass one.
    dataset = Dataset.objects.locked().get(pk=dataset_id)
    now = clock.now()
    keys = RowKeys(dataset)
    rows = [_with_masked_key(given, keys) if given.key else given for given in rows]
    known, contents = _find_stored(dataset, rows)
    free_ids = iter(bulk.reserve_ids(Row, sum((r.edits_row or r.identity) not in known for r in rows)))
    row_ids: list[int] = []
    added: list[AppendedRow] = []
    updated: list[AppendedRow] = []
    versions: list[_NewVersion] = []
    edits: dict[int, _NewVersion] = {}  # by the id of the version that each replaces
    for given in rows:
        row = known.get(given.edits_row or given.identity)
        if row is None:
            row = _new_row(next(free_ids), given, dataset_id, origin=origin, rule_id=rule_id, now=now)
            added.append(row)
            versions.append(_NewVersion(row, *_encode(dataset, given), given.history))
            if given.identity:
                known[given.identity] = row
        elif given.edits_row or is_stale(row, rule_id=rule_id, revision=given.source_revision):
            version = _NewVersion(row, *_encode(dataset, given), given.history)
            digest, history_id = contents[row["id"]]
            is_same = version.digest == digest and (given.edits_row or given.history.end_id == history_id)
            if not is_same or row["state"] != RowState.CURRENT:
                dataset.row_count += row["state"] != RowState.CURRENT
                row["state"] = RowState.CURRENT
                if not given.is_automatic:
                    row["edited"] = bool(given.edits_row)
                versions.append(version)
                if given.edits_row:
                    edits[row["version_id"]] = version
            if not given.edits_row:
                row["rule_id"], row["session_id"] = rule_id, given.session_id
                row["source_revision"] = given.source_revision
            row["key"] = keys.masked(row["key"])
            updated.append(row)
        row_ids.append(row["id"])

    edited_cells = {pk: version.cells for pk, version in edits.items()}
    by_people = not any(given.is_automatic for given in rows)
    for pk, history in histories.after_edits(dataset, edited_cells, by_people=by_people).items():
        edits[pk].history = history
    _store_versions(dataset, versions, now=now)
    bulk.insert(Row, added)
    bulk.update(Row, updated)
    counters.add_at(dataset.team_id, {Metric.ROWS_ADDED: (row["occurred_at"] for row in added)})
    added_ids = [row["id"] for row in added]
    versioned_ids = [version.row["id"] for version in versions]
    revised_ids = sorted(set(versioned_ids).difference(added_ids))
    if revised_ids:
        rows_superseded.send(Dataset, dataset_id=dataset_id, row_ids=revised_ids)
    if versions:
        dataset.row_count += len(added)
        dataset.save(update_fields=["row_count", "last_number", "columns"])
        transaction.on_commit(
            lambda: rows_appended.send_robust(Dataset, dataset_id=dataset_id, row_ids=versioned_ids)
        )
    return AppendResult(row_ids, added_ids, revised_ids)


def is_stale(row: RowRecord, *, rule_id: int | None, revision: int) -> bool:
    """Whether the rule should refresh the row from the messages of this source revision.

    A row that has no rule, or is retired, passes to the next rule that matches it.
    """
    is_untouched = not row["edited"] and row["state"] != RowState.DELETED
    is_ours = row["rule_id"] in (rule_id, None) or row["state"] == RowState.RETIRED
    return is_untouched and is_ours and row["source_revision"] < revision


def find_duplicates(dataset: Dataset, rows: Mapping[K, RowInput]) -> dict[K, int | K]:
    """For each input that repeats a current row or an earlier input, returns that row's id or that key."""
    digests = {key: _encode(dataset, given)[1] for key, given in rows.items()}
    current = RowVersion.objects.current_with_digests(dataset.pk, digests.values()).order_by("-row")
    originals: dict[UUID, tuple[int | K, UUID | None]] = {
        digest: (row_id, identity)
        for digest, row_id, identity in current.values_list("digest", "row", "row__identity")
    }
    duplicates = {}
    for key, given in rows.items():
        original, identity = originals.setdefault(digests[key], (key, given.identity))
        if identity != given.identity:
            duplicates[key] = original
    return duplicates


def mask_cells(dataset: Dataset, cells: Cells) -> Cells:
    if not dataset.masks:
        return cells
    return {column: personal_data.mask(value, dataset.masks) for column, value in cells.items()}


@dataclass(slots=True)
class _NewVersion:
    row: AppendedRow
    cells: Cells
    digest: UUID
    size: int
    history: History


def _encode(dataset: Dataset, given: RowInput) -> tuple[Cells, UUID, int]:
    """Returns the cells as the dataset would store them, with their digest and their size in bytes."""
    cells = mask_cells(dataset, given.cells)
    encoded = given.encoded if given.encoded and not dataset.masks else jsontext.encode_sorted(cells)
    return cells, hash_of(encoded), len(encoded)


def _with_masked_key(given: RowInput, keys: RowKeys) -> RowInput:
    if is_hashed(given.key):
        return replace(given, identity=keys.identity(given.key))
    return given if (key := keys.masked(given.key)) == given.key else replace(given, key=key)


def _find_stored(
    dataset: Dataset, rows: Sequence[RowInput]
) -> tuple[dict[UUID | int | None, AppendedRow], dict[int, tuple[UUID, int | None]]]:
    """Returns the inputs' stored rows, by id for edits and otherwise by identity.

    The second dict gives, by row id, the digest and the history of each row's current version.
    """
    identities = [given.identity for given in rows if given.identity]
    edited = [given.edits_row for given in rows if given.edits_row]
    if not identities and not edited:
        return {}, {}
    prefer_indexes()
    in_dataset = Row.objects.in_dataset(dataset.pk)
    wanted = in_dataset.filter(pk__among=edited) if edited else in_dataset.with_identities(identities)
    fields = [*RowRecord.__annotations__, "key", "version_id"]
    found = list(wanted.values(*fields, digest=F("version__digest"), history_id=F("version__history")))
    contents = {row["id"]: (row.pop("digest"), row.pop("history_id")) for row in found}
    return {row["id"] if edited else row["identity"]: cast(AppendedRow, row) for row in found}, contents


def _new_row(
    pk: int, given: RowInput, dataset_id: int, *, origin: RowOrigin, rule_id: int | None, now: datetime
) -> AppendedRow:
    return {
        "id": pk,
        "dataset_id": dataset_id,
        "identity": given.identity,
        "key": given.key,
        "state": RowState.CURRENT,
        "edited": given.was_edited,
        "version_id": 0,  # `_store_versions` sets it.
        "occurred_at": given.occurred_at or now,
        "origin": origin,
        "rule_id": rule_id,
        "session_id": given.session_id,
        "turn": given.turn,
        "source_revision": given.source_revision,
    }


def _store_versions(dataset: Dataset, versions: list[_NewVersion], *, now: datetime) -> None:
    """Numbers and stores the versions, points their rows at them, and adds any new columns to the dataset."""
    columns = dict.fromkeys(dataset.columns)
    histories.store([version.history for version in versions])
    records = []
    for pk, version in zip(bulk.reserve_ids(RowVersion, len(versions)), versions, strict=True):
        dataset.last_number += 1
        version.row["version_id"] = pk
        columns.update(version.cells)
        records.append(
            {
                "id": pk,
                "dataset_id": dataset.pk,
                "row_id": version.row["id"],
                "number": dataset.last_number,
                "edited": version.row["edited"],
                "cells": version.cells,
                "digest": version.digest,
                "size": version.size,
                "history_id": version.history.end_id,
                "history_columns": version.history.columns,
                "created_at": now,
            }
        )
    if len(columns) > limits.MAX_COLUMNS:
        problem = f"The dataset would have {len(columns):,} columns, more than {limits.MAX_COLUMNS:,}."
        raise OverLimit(problem, limit="MAX_COLUMNS")
    dataset.columns = list(columns)
    bulk.insert(RowVersion, records)
