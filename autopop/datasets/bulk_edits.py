"""Changes many rows, a batch at a time, so that the dataset's lock is never held for long.

A caller can give a time limit. If it runs out, the result has a cursor from which a later call goes on.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import F, Q, QuerySet

from autopop import limits
from autopop.datasets import rows
from autopop.datasets.append import RowInput, append
from autopop.datasets.records import Cells
from autopop.datasets.search import RowSearch
from autopop.db import clock, paging
from autopop.errors import TooSlow
from autopop.models import Dataset, Row, RowOrigin, RowState, RowVersion
from autopop.models.datasets import RowQuerySet
from autopop.teams import audit

BATCH_ROWS = 1000
COUNT_SECONDS = 3


class EditProgress(NamedTuple):
    changed: int
    cursor: str | None  # It is None once every row has been handled.


@dataclass(frozen=True)
class RowSelection:
    """The rows that someone chose for a bulk action."""

    dataset: Dataset
    search: RowSearch
    ids: Sequence[int] | None  # None means every row that matches the search.
    last_number: int  # Rows that were added or changed after this version number are left alone.
    to_erase: bool = False  # If set, deleted and retired rows count too, and every version is searched.

    def count(self) -> int | None:
        """Returns None if counting takes too long."""
        if self.ids == []:
            return 0
        try:
            with clock.time_limit(COUNT_SECONDS):
                return self._narrow(self._candidates()).count()
        except TooSlow:
            return None

    def delete(self, *, cursor: str | None = None, seconds: float = inf) -> EditProgress:
        return self.apply(partial(rows.delete_rows, dataset=self.dataset), cursor, seconds)

    def set_cells(self, changes: Cells, *, cursor: str | None = None, seconds: float = inf) -> EditProgress:
        return self.apply(partial(rows.edit_rows, dataset=self.dataset, changes=changes), cursor, seconds)

    def _candidates(self) -> RowQuerySet:
        chosen = self.dataset.rows.filter(self._state()).order_by("id")
        return chosen if self.ids is None else chosen.filter(pk__among=self.ids)

    def _state(self) -> Q:
        return Q(is_erased=False) if self.to_erase else Q(state=RowState.CURRENT)

    def _narrow(self, among: RowQuerySet) -> RowQuerySet:
        unchanged = among.filter(self._state(), version__number__lte=self.last_number)
        return self.search.filter_queryset(unchanged, to_erase=self.to_erase)

    def apply(
        self, change: Callable[..., int], cursor: str | None = None, seconds: float = inf
    ) -> EditProgress:
        """Calls `change(rows=...)` for each batch. It must return the number of rows that it changed."""

        def change_batch(cursor: str | None) -> EditProgress:
            batch = _page(self._candidates().values("id", size=F("version__size")), "id", cursor)
            among = Row.objects.filter(pk__among=[row["id"] for row in batch.items])
            # `change` reads the rows under the dataset's lock, so each still matches as it is changed.
            return EditProgress(change(rows=self._narrow(among)), batch.next)

        return _repeat(change_batch, cursor, seconds)


def remove_cells(
    dataset: Dataset, column: str, *, cursor: str | None = None, seconds: float = inf
) -> EditProgress:
    """Gives each row that has the column a new version without it, and then drops the column's name.

    It goes through the versions by number, so it also reaches the rows that are added or edited meanwhile.
    """
    return _repeat(partial(_remove_batch, dataset.pk, column), cursor, seconds)


@transaction.atomic
def _remove_batch(dataset_id: int, column: str, cursor: str | None) -> EditProgress:
    dataset = Dataset.objects.filter(pk=dataset_id).lock_for_batch().get()
    batch = _page(dataset.versions.values("id", "number", "size"), "number", cursor)
    versions = RowVersion.objects.filter(pk__among=[version["id"] for version in batch.items])
    current = versions.current().order_by("number")
    edits = [
        RowInput({name: cells[name] for name in cells if name != column}, edits_row=pk, is_automatic=True)
        for pk, cells in current.values_list("row", "cells")
        if column in cells
    ]
    if edits:
        append(dataset_id=dataset_id, rows=edits, origin=RowOrigin.MANUAL)
    if batch.next is None and column in dataset.columns:
        removal = {"name": column, "position": dataset.columns.index(column), "at": clock.now().timestamp()}
        dataset.removed_columns.append(removal)
        dataset.columns.remove(column)
        dataset.save(update_fields=["columns", "removed_columns"])
        audit.record(dataset.team_id, "dataset.changed", dataset, after={"removed_column": column})
    return EditProgress(len(edits), batch.next)


def _page(sized: QuerySet[Any, Any], order: str, cursor: str | None) -> paging.Page[Any]:
    return paging.page(
        sized,
        order=[order],
        cursor=cursor,
        limit=BATCH_ROWS,
        fullness=lambda item: item["size"] / limits.MAX_PAGE_BYTES,
    )


def _repeat(step: Callable[[str | None], EditProgress], cursor: str | None, seconds: float) -> EditProgress:
    deadline, changed = time.monotonic() + seconds, 0
    while True:
        count, cursor = step(cursor)
        changed += count
        if cursor is None or time.monotonic() > deadline:
            return EditProgress(changed, cursor)
