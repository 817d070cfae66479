"""Changes text that is otherwise frozen: rows' versions, and what runs and reviewers made of them.

Only erasure and masking may do this. The caller locks the dataset.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from django.db.models import QuerySet

from autopop.datasets.append import RowInput, append, version_of
from autopop.datasets.rows import Cells
from autopop.db import bulk
from autopop.db.bulk import Record
from autopop.models import Review, Row, RowOrigin, RowState, RowVersion
from autopop.runs import commits
from autopop.text import jsontext

BATCH_RECORDS = 1000
BATCH_BYTES = 8 * 1024 * 1024


def rewrite_cells(
    dataset_id: int, row_ids: Collection[int], change: Callable[[int, Cells], Cells]
) -> dict[int, int]:
    """Pass each version's row id and cells through `change`. Gives the changed versions' rows, by version.

    A current row first gets a new version, so that no score of its former cells is taken for theirs.
    """
    rows = Row.objects.filter(pk__among=row_ids)
    current = RowVersion.objects.filter(
        pk__among=list(rows.filter(state=RowState.CURRENT).values_list("version", flat=True))
    )
    for batch in _changed_versions(current, change):
        cases = [RowInput(cells, edits_row=row_id, is_upkeep=True) for _, row_id, cells in batch]
        append(dataset_id=dataset_id, cases=cases, origin=RowOrigin.MANUAL)
    changed: dict[int, int] = {}
    for batch in _changed_versions(RowVersion.objects.filter(row_id__among=row_ids), change):
        bulk.update(RowVersion, [{"id": pk, **version_of(cells)} for pk, _, cells in batch])
        changed |= {pk: row_id for pk, row_id, _ in batch}
    return changed


def rewrite_derived(row_ids: Collection[int], change: Callable[[Any], Any]) -> None:
    """Pass whatever may quote these rows through `change`, which takes any JSON value."""
    for model, fields in commits.FIELDS.items():
        rewrite(model._base_manager.filter(row_id__among=row_ids), fields, change)
    rewrite(Review.objects.filter(row_id__among=row_ids), ["note", "label"], change)


def rewrite(records: QuerySet[Any], fields: list[str], change: Callable[[Any], Any]) -> None:
    batch: list[Record] = []
    size = 0
    for record in records.values("id", *fields).iterator(100):
        changed = record | {name: change(record[name]) for name in fields}
        if changed != record:
            batch.append(changed)
            size += len(jsontext.encode(changed))
        if len(batch) == BATCH_RECORDS or size > BATCH_BYTES:
            bulk.update(records.model, batch)
            batch, size = [], 0
    bulk.update(records.model, batch)


def _changed_versions(
    versions: QuerySet[RowVersion], change: Callable[[int, Cells], Cells]
) -> Iterator[list[tuple[int, int, Cells]]]:
    batches: list[list[int]] = [[]]
    total = 0
    for pk, size in versions.order_by("pk").values_list("pk", "size"):
        if len(batches[-1]) == BATCH_RECORDS or total > BATCH_BYTES:
            batches.append([])
            total = 0
        batches[-1].append(pk)
        total += size
    for ids in batches:
        found = RowVersion.objects.filter(pk__among=ids).order_by("pk").values_list("pk", "row", "cells")
        if changed := [(pk, row, new) for pk, row, old in found if (new := change(row, old)) != old]:
            yield changed
