"""The append path. Every row and every new version of one goes through `append`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from django.db import transaction
from django.db.models import F, Q

from autopop import limits
from autopop.datasets import histories
from autopop.datasets.histories import History
from autopop.datasets.keys import RowKeys, is_hashed
from autopop.datasets.signals import rows_appended, rows_superseded
from autopop.db import bulk, clock, counters
from autopop.db.bulk import Record
from autopop.errors import OverLimit
from autopop.models import Dataset, Metric, Row, RowOrigin, RowState, RowVersion
from autopop.models.base import prefer_indexes
from autopop.text import jsontext, personal_data
from autopop.text.hashing import hash_of


@dataclass(slots=True)
class RowInput:
    cells: dict[str, Any]
    identity: UUID | None = None  # the same identity enters a dataset once
    key: str = ""
    occurred_at: datetime | None = None
    session_id: int | None = None
    turn: int | None = None
    source_revision: int = 0
    edits_row: int | None = None
    is_upkeep: bool = False  # such an edit does not stop the row's conversation from refreshing it
    encoded: bytes = b""  # the cells by `encode_sorted`, if the caller has had to do that already
    history: History = histories.NONE  # an edit's is worked out from the version that it replaces


class AppendResult(NamedTuple):
    row_ids: list[int]  # for each case, whether its row is new or not
    added: list[int]
    revised: list[int]


@transaction.atomic
def append(
    *, dataset_id: int, cases: Sequence[RowInput], origin: RowOrigin, rule_id: int | None = None
) -> AppendResult:
    # Held until commit, so numbers become visible in order and a config's cursor cannot pass one.
    dataset = Dataset.objects.locked().get(pk=dataset_id)
    now = clock.now()
    keys = RowKeys(dataset)
    cases = [_with_masked_key(case, keys) if case.key else case for case in cases]
    known = _known_rows(dataset, cases)
    free_ids = iter(bulk.reserve_ids(Row, sum((c.edits_row or c.identity) not in known for c in cases)))
    row_ids: list[int] = []
    added: list[Record] = []
    touched: list[Record] = []
    versions: list[tuple[Record, Record]] = []
    edits: dict[int, Record] = {}  # by the version that each replaces
    for case in cases:
        row = known.get(case.edits_row or case.identity)
        if row is None:
            row = _new_row(next(free_ids), case, dataset_id=dataset_id, origin=origin, rule_id=rule_id)
            row["occurred_at"] = case.occurred_at or now
            added.append(row)
            versions.append((row, version_in(dataset, case)))
            if case.identity:
                known[case.identity] = row
        elif case.edits_row or is_stale(row, rule_id=rule_id, revision=case.source_revision):
            version = version_in(dataset, case)
            digest, history_id = row.pop("digest"), row.pop("history_id")
            is_same = version["digest"] == digest and (case.edits_row or case.history.end_id == history_id)
            if not is_same or row["state"] != RowState.CURRENT:
                dataset.row_count += row["state"] != RowState.CURRENT
                is_edited = row["edited"] if case.is_upkeep else bool(case.edits_row)
                row.update(state=RowState.CURRENT, edited=is_edited)
                versions.append((row, version))
                if case.edits_row:
                    edits[row["version_id"]] = version
            if not case.edits_row:
                row.update(rule_id=rule_id, session_id=case.session_id, source_revision=case.source_revision)
            row["key"] = keys.masked(row["key"])
            touched.append(row)
        row_ids.append(row["id"])

    edited_cells = {pk: version["cells"] for pk, version in edits.items()}
    by_people = not any(case.is_upkeep for case in cases)
    for pk, kept in histories.after_edits(dataset, edited_cells, by_people=by_people).items():
        edits[pk]["history"] = kept
    _store_versions(dataset, versions, now=now)
    bulk.insert(Row, added)
    bulk.update(Row, touched)
    counters.add_at(dataset.team_id, {Metric.ROWS_ADDED: (row["occurred_at"] for row in added)})
    added_ids = [row["id"] for row in added]
    versioned_ids = [row["id"] for row, _ in versions]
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


def is_stale(row: Record, *, rule_id: int | None, revision: int) -> bool:
    """Whether the rule should refresh the row from messages as of this revision.

    A row that has no rule, or is retired, passes to the next rule that matches it.
    """
    is_untouched = not row["edited"] and row["state"] != RowState.DELETED
    is_ours = row["rule_id"] in (rule_id, None) or row["state"] == RowState.RETIRED
    return is_untouched and is_ours and row["source_revision"] < revision


def _with_masked_key(case: RowInput, keys: RowKeys) -> RowInput:
    if is_hashed(case.key):
        return replace(case, identity=keys.identity(case.key))
    return case if (key := keys.masked(case.key)) == case.key else replace(case, key=key)


def _known_rows(dataset: Dataset, cases: Sequence[RowInput]) -> dict[UUID | int | None, Record]:
    identities = [case.identity for case in cases if case.identity]
    edited = [case.edits_row for case in cases if case.edits_row]
    if not identities and not edited:
        return {}
    prefer_indexes()
    wanted = Q(pk__among=edited) if edited else Q(identity__among=identities, identity__isnull=False)
    rows = Row.objects.filter(wanted, dataset_id__unindexed=dataset.pk).values(
        *("id", "identity", "state", "edited", "version_id", "rule_id", "session_id", "source_revision"),
        "key",
        digest=F("version__digest"),
        history_id=F("version__history"),
    )
    return {row["id"] if edited else row["identity"]: dict(row) for row in rows}


def _new_row(pk: int, case: RowInput, *, dataset_id: int, origin: RowOrigin, rule_id: int | None) -> Record:
    return {
        "id": pk,
        "dataset_id": dataset_id,
        "identity": case.identity,
        "key": case.key,
        "state": RowState.CURRENT,
        "edited": False,
        "origin": origin,
        "rule_id": rule_id,
        "session_id": case.session_id,
        "turn": case.turn,
        "source_revision": case.source_revision,
    }


def mask_cells(dataset: Dataset, cells: dict[str, Any]) -> dict[str, Any]:
    if not dataset.masks:
        return cells
    return {column: personal_data.mask(value, dataset.masks) for column, value in cells.items()}


def version_in(dataset: Dataset, case: RowInput) -> Record:
    version = version_of(mask_cells(dataset, case.cells), encoded=b"" if dataset.masks else case.encoded)
    version["history"] = case.history
    return version


def version_of(cells: dict[str, Any], *, encoded: bytes = b"") -> Record:
    encoded = encoded or jsontext.encode_sorted(cells)
    return {"cells": cells, "digest": hash_of(encoded), "size": len(encoded)}


def _store_versions(dataset: Dataset, versions: list[tuple[Record, Record]], *, now: datetime) -> None:
    columns = dict.fromkeys(dataset.columns)
    histories.store([version["history"] for _, version in versions])
    for pk, (row, version) in zip(bulk.reserve_ids(RowVersion, len(versions)), versions, strict=True):
        dataset.last_number += 1
        version.update(
            id=pk, dataset_id=dataset.pk, row_id=row["id"], number=dataset.last_number, created_at=now
        )
        version["history_id"], version["history_columns"], _ = version.pop("history")
        row["version_id"] = pk
        columns.update(version["cells"])
    if len(columns) > limits.MAX_COLUMNS:
        problem = f"The dataset would have {len(columns):,} columns, more than {limits.MAX_COLUMNS:,}."
        raise OverLimit(problem, limit="MAX_COLUMNS")
    dataset.columns = list(columns)
    bulk.insert(RowVersion, [version for _, version in versions])


K = TypeVar("K")


def find_duplicates(dataset: Dataset, cases: Mapping[K, RowInput]) -> dict[K, int | K]:
    """For each case with just the cells of a current row or an earlier case: that row's id, or that key."""
    digests = {key: version_in(dataset, case)["digest"] for key, case in cases.items()}
    versions = RowVersion.objects.filter(digest__among=digests.values(), dataset_id__unindexed=dataset.pk)
    current = versions.filter(row__version=F("pk"), row__state=RowState.CURRENT).order_by("-row")
    twins: dict[UUID, tuple[int | K, UUID | None]] = {
        digest: (row_id, identity)
        for digest, row_id, identity in current.values_list("digest", "row", "row__identity")
    }
    duplicates = {}
    for key, case in cases.items():
        twin, identity = twins.setdefault(digests[key], (key, case.identity))
        if identity != case.identity:
            duplicates[key] = twin
    return duplicates
