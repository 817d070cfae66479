"""Adding, editing and removing rows, as people and scripts do."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet

from autopop import limits
from autopop.datasets.append import AppendResult, RowInput, append
from autopop.datasets.signals import rows_superseded
from autopop.errors import OverLimit
from autopop.models import Dataset, Row, RowOrigin, RowState, RowVersion
from autopop.text import jsontext
from autopop.text.hashing import identity_of

Cells = dict[str, Any]
MAX_COLUMN_NAME = 200


def add_rows(
    *, dataset: Dataset, rows: Sequence[tuple[Cells, str | None]], origin: RowOrigin
) -> AppendResult:
    """Add rows of cells. One whose key the dataset has already seen is left out."""
    _check(cells for cells, _ in rows)
    cases = [RowInput(cells, identity_of("key", key), key) if key else RowInput(cells) for cells, key in rows]
    return append(dataset_id=dataset.pk, cases=cases, origin=origin)


class EditConflict(Exception):
    """Someone else has changed the very cells that an edit is about."""

    def __init__(self, version: RowVersion, columns: list[str]) -> None:
        super().__init__(f"Changed meanwhile: {', '.join(columns)}")
        self.version, self.columns = version, columns


@transaction.atomic
def edit_row(row: Row, *, changes: Cells, seen: RowVersion | None = None) -> None:
    """Give the row a new version with these cells changed. Its conversation no longer refreshes it.

    With `seen`, refuse to overwrite a cell that has changed since that version.
    """
    dataset = Dataset.objects.locked().get(pk=row.dataset_id)
    version = dataset.current_rows().select_related("version").get(pk=row.pk).version
    if seen and (clashes := [name for name in changes if _clashes(name, version.cells, seen.cells, changes)]):
        raise EditConflict(version, clashes)
    edit_rows(dataset=dataset, rows=Row.objects.filter(pk=row.pk), changes=changes)


@transaction.atomic
def edit_rows(*, dataset: Dataset, rows: QuerySet[Row], changes: Cells) -> int:
    """Change these cells in a batch of rows, and say how many rows differ for it."""
    _check([changes])
    Dataset.objects.locked().get(pk=dataset.pk)
    current = rows.filter(dataset_id__unindexed=dataset.pk, state=RowState.CURRENT).order_by("pk")
    cases = [
        RowInput(cells | changes, edits_row=pk) for pk, cells in current.values_list("pk", "version__cells")
    ]
    return len(append(dataset_id=dataset.pk, cases=cases, origin=RowOrigin.MANUAL).revised) if cases else 0


def _clashes(name: str, current: Cells, *expected: Cells) -> bool:
    # As JSON, because to Python 1 and true are equal.
    now, *others = (name in cells and jsontext.encode(cells[name]) for cells in (current, *expected))
    return now not in others


def delete_rows(*, dataset: Dataset, rows: QuerySet[Row]) -> int:
    """Take rows out for good. Runs that scored them still show them."""
    return remove(dataset_id=dataset.pk, rows=rows, state=RowState.DELETED)


@transaction.atomic
def remove(*, dataset_id: int, rows: QuerySet[Row], **changes: Any) -> int:
    dataset = Dataset.objects.locked().get(pk=dataset_id)
    row_ids = list(
        rows.filter(dataset_id__unindexed=dataset_id, state=RowState.CURRENT).values_list("pk", flat=True)
    )
    if row_ids:
        Row.objects.filter(pk__among=row_ids).update(**changes)
        rows_superseded.send(Dataset, dataset_id=dataset_id, row_ids=row_ids)
        dataset.row_count -= len(row_ids)
        dataset.save(update_fields=["row_count"])
    return len(row_ids)


def check_column_names(names: Iterable[str], *, field: str) -> None:
    for name in names:
        if not name.strip() or len(name) > MAX_COLUMN_NAME:
            problem = f"A column's name needs 1 to {MAX_COLUMN_NAME} characters, but one is “{name[:40]}”."
            raise ValidationError({field: problem})


def check_cell_sizes(cells: Cells, *, row: str) -> None:
    for name, value in cells.items():
        # No character takes more than four bytes, so most text needs no measuring.
        is_short = type(value) is str and len(value) * 4 <= limits.MAX_TEXT_BYTES
        if not is_short and len(jsontext.as_text(value).encode()) > limits.MAX_TEXT_BYTES:
            problem = f"The cell “{name[:40]}” of {row} is over {limits.MAX_TEXT_BYTES:,} bytes."
            raise OverLimit(problem, limit="MAX_TEXT_BYTES")


def _check(rows: Iterable[Cells]) -> None:
    names: Cells = {}
    for number, cells in enumerate(rows, start=1):
        if not cells:
            raise ValidationError({"cells": f"Row {number} has no cells. Give it at least one."})
        names.update(cells)
        check_cell_sizes(cells, row=f"row {number}")
    check_column_names(names, field="cells")
