"""Counts a dataset's rows by group, as a breakdown does, to keep a rule within its `max_per_group`."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from django.db import connection

from autopop.datasets import facets
from autopop.datasets.append import RowInput, mask_cells
from autopop.models import Dataset
from autopop.rules.selection import TrafficItem

NO_VALUE = ""  # Rows that have no value are one group. No real value is empty.
_SIZES = """
SELECT coalesce(value, ''), count(*) FROM ({} OFFSET 0) AS r LEFT JOIN unnest(found) AS value ON true
WHERE coalesce(value, '') = ANY(%s::text[]) GROUP BY 1
"""


class Groups:
    """The groups that some new items would join, and how many current rows each has."""

    def __init__(
        self, dataset: Dataset, inputs: Mapping[TrafficItem, RowInput], *, by: str, rows: int
    ) -> None:
        unsaved = [(each.session_id, each.turn, mask_cells(dataset, each.cells)) for each in inputs.values()]
        found = facets.values_of_unsaved(by, unsaved)
        self.limit = rows
        self.of_item = {
            item: sorted(values) or [NO_VALUE] for item, values in zip(inputs, found, strict=True)
        }
        self._dataset, self._by = dataset, by

    @cached_property
    def sizes(self) -> Counter[str]:
        """This reads every row, which a batch of nothing but repeats never needs."""
        current = self._dataset.current_rows().order_by().values(found=facets.values_of(self._by))
        sql, params = current.query.sql_with_params()
        with connection.cursor() as cursor:
            cursor.execute(_SIZES.format(sql), [*params, list(set().union(*self.of_item.values()))])
            return Counter(dict(cursor.fetchall()))

    def first_full(self, item: TrafficItem) -> str | None:
        return next((group for group in self.of_item[item] if self.sizes[group] >= self.limit), None)

    def add(self, item: TrafficItem) -> None:
        self.sizes.update(self.of_item[item])
