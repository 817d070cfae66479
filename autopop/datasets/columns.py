"""Taking a column out of a dataset's rows, a batch at a time."""

import time
from math import inf

from django.db import transaction
from django.db.models import F

from autopop import limits
from autopop.datasets.append import Case, append
from autopop.datasets.selection import BATCH_ROWS, Progress
from autopop.db import clock, paging
from autopop.models import Dataset, RowOrigin, RowState, RowVersion
from autopop.models.base import prefer_indexes
from autopop.teams import audit


def remove_cells(
    dataset: Dataset, column: str, *, cursor: str | None = None, seconds: float = inf
) -> Progress:
    """Give each row that has the column a new version without it, and then drop the column's name.

    It goes through the versions by number, so it also meets the rows that are added or edited meanwhile.
    """
    deadline, changed = time.monotonic() + seconds, 0
    while True:
        count, cursor = _remove_batch(dataset.pk, column, cursor)
        changed += count
        if cursor is None or time.monotonic() > deadline:
            return Progress(changed, cursor)


@transaction.atomic
def _remove_batch(dataset_id: int, column: str, cursor: str | None) -> Progress:
    dataset = Dataset.objects.locked().get(pk=dataset_id)
    prefer_indexes()
    batch = paging.page(
        dataset.versions.values("id", "number", "size"),
        order=["number"],
        cursor=cursor,
        limit=BATCH_ROWS,
        fullness=lambda version: version["size"] / limits.MAX_PAGE_BYTES,
    )
    versions = RowVersion.objects.filter(pk__among=[version["id"] for version in batch.items])
    current = versions.filter(row__version=F("pk"), row__state=RowState.CURRENT).order_by("number")
    cases = [
        Case({name: cells[name] for name in cells if name != column}, edits_row=pk, is_upkeep=True)
        for pk, cells in current.values_list("row", "cells")
        if column in cells
    ]
    if cases:
        append(dataset_id=dataset_id, cases=cases, origin=RowOrigin.MANUAL)
    if batch.next is None and column in dataset.columns:
        removal = {"name": column, "position": dataset.columns.index(column), "at": clock.now().timestamp()}
        dataset.removed_columns.append(removal)
        dataset.columns.remove(column)
        dataset.save(update_fields=["columns", "removed_columns"])
        audit.record(dataset.team_id, "dataset.changed", dataset, after={"removed_column": column})
    return Progress(len(cases), batch.next)
