"""Adds, edits and removes rows, and checks their cells against the limits."""

from collections.abc import Iterable, Sequence

from django.core.exceptions import ValidationError
from django.db import transaction

from autopop import limits
from autopop.datasets.append import AppendResult, RowInput, append, rows_superseded
from autopop.datasets.records import Cells
from autopop.errors import OverLimit
from autopop.models import Dataset, Row, RowOrigin, RowState, RowVersion
from autopop.models.datasets import RowQuerySet
from autopop.text import jsontext
from autopop.text.hashing import identity_of

MAX_COLUMN_NAME = 200


def add_rows(
    *, dataset: Dataset, rows: Sequence[tuple[Cells, str | None]], origin: RowOrigin
) -> AppendResult:
    """Takes pairs of cells and an optional key. A row whose key the dataset has seen is left out."""
    _check(cells for cells, _ in rows)
    inputs = [
        RowInput(cells, identity_of("key", key), key) if key else RowInput(cells) for cells, key in rows
    ]
    return append(dataset_id=dataset.pk, rows=inputs, origin=origin)


class EditConflict(Exception):
    """Someone else has changed the cells that an edit would overwrite."""

    def __init__(self, version: RowVersion, columns: list[str]) -> None:
        super().__init__(f"Changed meanwhile: {', '.join(columns)}")
        self.version, self.columns = version, columns


@transaction.atomic
def edit_row(row: Row, *, changes: Cells, seen: RowVersion | None = None) -> None:
    """Gives the row a new version with these cells changed. Rules no longer refresh it after that.

    With `seen`, it raises EditConflict instead of overwriting a cell that has changed since that version.
    """
    dataset = Dataset.objects.locked().get(pk=row.dataset_id)
    version = dataset.current_rows().select_related("version").get(pk=row.pk).version
    if seen and (clashes := [name for name in changes if _clashes(name, version.cells, seen.cells, changes)]):
        raise EditConflict(version, clashes)
    edit_rows(dataset=dataset, rows=Row.objects.filter(pk=row.pk), changes=changes)


@transaction.atomic
def edit_rows(*, dataset: Dataset, rows: RowQuerySet, changes: Cells) -> int:
    """Sets these cells in a batch of rows, and returns the number of rows that changed."""
    _check([changes])
    Dataset.objects.lock(dataset.pk)
    current = rows.in_dataset(dataset.pk).filter(state=RowState.CURRENT).order_by("pk")
    inputs = [
        RowInput(cells | changes, edits_row=pk) for pk, cells in current.values_list("pk", "version__cells")
    ]
    return len(append(dataset_id=dataset.pk, rows=inputs, origin=RowOrigin.MANUAL).revised) if inputs else 0


def _clashes(name: str, current: Cells, *expected: Cells) -> bool:
    # The cells are compared as JSON, because Python takes 1 and True to be equal.
    now, *others = (name in cells and jsontext.encode(cells[name]) for cells in (current, *expected))
    return now not in others


def delete_rows(*, dataset: Dataset, rows: RowQuerySet) -> int:
    """Takes rows out of the dataset for good. Runs that scored them still show them."""
    return _remove(dataset.pk, rows, state=RowState.DELETED)


def retire_rows(*, dataset_id: int, rows: RowQuerySet, revision: int | None = None) -> int:
    """Takes out rows whose turns have left their conversations, unless a person has edited them.

    `revision` is the source revision at which the turns were missing. A row from a later revision stays,
    because another rule has seen its turn come back.
    """
    rows = rows.filter(edited=False)
    if revision is None:
        return _remove(dataset_id, rows, state=RowState.RETIRED)
    older = rows.filter(source_revision__lt=revision)
    return _remove(dataset_id, older, state=RowState.RETIRED, source_revision=revision)


@transaction.atomic
def _remove(dataset_id: int, rows: RowQuerySet, **changes: str | int) -> int:
    dataset = Dataset.objects.locked().get(pk=dataset_id)
    versions = dict(rows.in_dataset(dataset_id).filter(state=RowState.CURRENT).values_list("pk", "version"))
    if row_ids := list(versions):
        # Removals are numbered so that a snapshot can tell those before it from those after it.
        dataset.last_removal += 1
        RowVersion.objects.filter(pk__among=versions.values()).update(removal=dataset.last_removal)
        Row.objects.filter(pk__among=row_ids).update(**changes)
        rows_superseded.send(Dataset, dataset_id=dataset_id, row_ids=row_ids)
        dataset.row_count -= len(row_ids)
        dataset.save(update_fields=["row_count", "last_removal"])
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
