"""Changing many rows, a batch at a time, so that the dataset's lock is never held for long."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import NamedTuple

from django.db import transaction
from django.db.models import F, Q, QuerySet

from autopop import limits
from autopop.datasets import rows
from autopop.datasets.append import RowInput, append
from autopop.datasets.search import RowSearch
from autopop.db import clock, paging
from autopop.errors import TooSlow
from autopop.models import Dataset, Row, RowOrigin, RowState, RowVersion
from autopop.models.base import prefer_indexes
from autopop.teams import audit

BATCH_ROWS = 1000
COUNT_SECONDS = 3


class EditProgress(NamedTuple):
    changed: int
    cursor: str | None  # where to go on from, if time ran out


@dataclass(frozen=True)
class RowSelection:
    dataset: Dataset
    search: RowSearch
    ids: Sequence[int] | None  # None for all that match
    last_number: int  # rows added or changed after this version are left alone
    to_erase: bool = False  # deleted and retired rows count too, and text is looked for in every version

    def count(self) -> int | None:
        """None if it takes too long to tell."""
        try:
            with clock.time_limit(COUNT_SECONDS):
                return self._narrow(self._candidates()).count()
        except TooSlow:
            return None

    def delete(self, *, cursor: str | None = None, seconds: float = inf) -> EditProgress:
        return self.apply(partial(rows.delete_rows, dataset=self.dataset), cursor, seconds)

    def set_cells(
        self, changes: rows.Cells, *, cursor: str | None = None, seconds: float = inf
    ) -> EditProgress:
        return self.apply(partial(rows.edit_rows, dataset=self.dataset, changes=changes), cursor, seconds)

    def _candidates(self) -> QuerySet[Row]:
        chosen = self.dataset.rows.filter(self._state()).order_by("id")
        return chosen if self.ids is None else chosen.filter(pk__among=self.ids)

    def _state(self) -> Q:
        return Q(is_erased=False) if self.to_erase else Q(state=RowState.CURRENT)

    def _narrow(self, among: QuerySet[Row]) -> QuerySet[Row]:
        standing = among.filter(self._state(), version__number__lte=self.last_number)
        return self.search.filter_queryset(standing, to_erase=self.to_erase)

    def apply(
        self, change: Callable[..., int], cursor: str | None = None, seconds: float = inf
    ) -> EditProgress:
        """Call `change(rows=...)` for each batch. It says how many rows it changed."""
        deadline, changed = time.monotonic() + seconds, 0
        while True:
            batch = paging.page(
                self._candidates().values("id", "version__size"),
                order=["id"],
                cursor=cursor,
                limit=BATCH_ROWS,
                fullness=lambda row: row["version__size"] / limits.MAX_PAGE_BYTES,
            )
            among = Row.objects.filter(pk__among=[row["id"] for row in batch.items])
            # `change` reads the rows under the dataset's lock, so each still matches as it is changed.
            changed += change(rows=self._narrow(among))
            cursor = batch.next
            if cursor is None or time.monotonic() > deadline:
                return EditProgress(changed, cursor)


def remove_cells(
    dataset: Dataset, column: str, *, cursor: str | None = None, seconds: float = inf
) -> EditProgress:
    """Give each row that has the column a new version without it, and then drop the column's name.

    It goes through the versions by number, so it also meets the rows that are added or edited meanwhile.
    """
    deadline, changed = time.monotonic() + seconds, 0
    while True:
        count, cursor = _remove_batch(dataset.pk, column, cursor)
        changed += count
        if cursor is None or time.monotonic() > deadline:
            return EditProgress(changed, cursor)


@transaction.atomic
def _remove_batch(dataset_id: int, column: str, cursor: str | None) -> EditProgress:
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
        RowInput({name: cells[name] for name in cells if name != column}, edits_row=pk, is_upkeep=True)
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
    return EditProgress(len(cases), batch.next)
