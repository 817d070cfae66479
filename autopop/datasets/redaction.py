"""Changes the text of stored row versions, which otherwise never change.

Only erasure and masking may use this module. The caller locks the datasets.
"""

from collections.abc import Callable, Collection, Iterator
from operator import itemgetter
from uuid import UUID

from autopop import limits
from autopop.datasets import histories, snapshots
from autopop.datasets.append import RowInput, append
from autopop.datasets.keys import RowKeys
from autopop.datasets.records import Cells
from autopop.db import batches, bulk, clock
from autopop.models import Dataset, Row, RowOrigin, RowState, RowVersion
from autopop.models.datasets import RowVersionQuerySet
from autopop.text import jsontext
from autopop.text.hashing import hash_of

BATCH_RECORDS = 1000
BATCH_BYTES = 8 * limits.MIB

CellChange = Callable[[int, Cells], Cells]  # It takes a row's id and cells, and returns the new cells.


def blank_rows(row_ids: Collection[int]) -> None:
    """Removes the cells, keys, hashes and histories of rows that are no longer current.

    The records stay, so that a row's identity keeps it from coming back and old runs still add up.
    """
    snapshots.count_erased(row_ids)
    hashes = dict.fromkeys(["session_key", "user_keys", "feedback_keys", "orphan_digests"])
    Row.objects.filter(pk__among=row_ids).update(
        state=RowState.DELETED, is_erased=True, key="", former_session="", **hashes
    )
    histories.erase(row_ids)
    RowVersion.objects.filter(row_id__among=row_ids).update(cells={}, size=0, digest=UUID(int=0))


def mark_redacted(row_ids: Collection[int]) -> None:
    """Tells the runs under way that what they read of these rows may hold erased text."""
    Row.objects.filter(pk__among=row_ids).update(redacted_at=clock.now())


def mask_keys(dataset: Dataset, row_ids: Collection[int]) -> set[int]:
    """Hashes the keys that hold personal data, and returns the ids of their rows."""
    keys = RowKeys(dataset)
    stored = Row.objects.filter(pk__among=row_ids).exclude(key="").values_list("pk", "key")
    new_keys = {pk: new for pk, key in stored if (new := keys.masked(key)) != key}
    bulk.update(Row, [{"id": pk, "key": key} for pk, key in new_keys.items()])
    return set(new_keys)


def rewrite_cells(dataset_id: int, row_ids: Collection[int], change: CellChange) -> dict[int, int]:
    """Changes every version of the rows in place. Returns the row id of each changed version, by its id.

    A current row first gets a new version, so that a score of its former cells no longer counts for it.
    """
    current = Row.objects.filter(pk__among=row_ids, state=RowState.CURRENT).values_list("version", flat=True)
    for batch in _changed_versions(RowVersion.objects.filter(pk__among=list(current)), change):
        edits = [RowInput(cells, edits_row=row_id, is_automatic=True) for _, row_id, cells in batch]
        append(dataset_id=dataset_id, rows=edits, origin=RowOrigin.MANUAL)
    changed: dict[int, int] = {}
    for batch in _changed_versions(RowVersion.objects.filter(row_id__among=row_ids), change):
        records = []
        for pk, row_id, cells in batch:
            encoded, changed[pk] = jsontext.encode_sorted(cells), row_id
            records.append({"id": pk, "cells": cells, "digest": hash_of(encoded), "size": len(encoded)})
        bulk.update(RowVersion, records)
    return changed


def _changed_versions(
    versions: RowVersionQuerySet, change: CellChange
) -> Iterator[list[tuple[int, int, Cells]]]:
    """Yields batches of the version id, row id and new cells of the versions that `change` alters."""
    sizes = versions.order_by("pk").values_list("pk", "size")
    for batch in batches.split(sizes, size=itemgetter(1), budget=BATCH_BYTES, max_items=BATCH_RECORDS):
        stored = RowVersion.objects.filter(pk__among=[pk for pk, _ in batch]).order_by("pk")
        found = stored.values_list("pk", "row", "cells")
        if changed := [(pk, row, new) for pk, row, old in found if (new := change(row, old)) != old]:
            yield changed
