"""Changing many rows, a batch at a time, so that the dataset's lock is never held for long."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import NamedTuple

from django.db.models import Q, QuerySet

from autopop import limits
from autopop.datasets import rows
from autopop.datasets.search import RowSearch
from autopop.db import clock, paging
from autopop.errors import TooSlow
from autopop.models import Dataset, Row, RowState

BATCH_ROWS = 1000
COUNT_SECONDS = 3


class Progress(NamedTuple):
    changed: int
    cursor: str | None  # where to go on from, if time ran out


@dataclass(frozen=True)
class Selection:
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

    def delete(self, *, cursor: str | None = None, seconds: float = inf) -> Progress:
        return self.apply(partial(rows.delete_rows, dataset=self.dataset), cursor, seconds)

    def set_cells(self, changes: rows.Cells, *, cursor: str | None = None, seconds: float = inf) -> Progress:
        return self.apply(partial(rows.edit_rows, dataset=self.dataset, changes=changes), cursor, seconds)

    def _candidates(self) -> QuerySet[Row]:
        chosen = self.dataset.rows.filter(self._state()).order_by("id")
        return chosen if self.ids is None else chosen.filter(pk__among=self.ids)

    def _state(self) -> Q:
        return Q(is_erased=False) if self.to_erase else Q(state=RowState.CURRENT)

    def _narrow(self, among: QuerySet[Row]) -> QuerySet[Row]:
        standing = among.filter(self._state(), version__number__lte=self.last_number)
        return self.search.filter_queryset(standing, to_erase=self.to_erase)

    def apply(self, change: Callable[..., int], cursor: str | None = None, seconds: float = inf) -> Progress:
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
                return Progress(changed, cursor)
