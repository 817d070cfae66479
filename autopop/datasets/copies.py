"""Copies rows to another dataset of the team.

A copy has its original's cells, whole history, key and identity. So it is added only once, and a rule on
its dataset does not add the same turn again. It also has the original's links to its conversation, by which
erasure finds it. A row with no identity, such as one added by hand, gives its copies one made from its id.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from math import inf
from operator import add, itemgetter
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import F, Q
from django.db.models.functions import Coalesce

from autopop import limits
from autopop.datasets import histories
from autopop.datasets.append import RowInput, append, mask_cells
from autopop.datasets.bulk_edits import BATCH_ROWS, RowSelection
from autopop.datasets.keys import RowKeys
from autopop.datasets.records import EXPECTED, Cells
from autopop.db import batches, bulk
from autopop.models import Dataset, Row, RowOrigin, RowState, RowVersion
from autopop.models.base import prefer_indexes
from autopop.models.datasets import RowQuerySet
from autopop.text.hashing import identity_of

BATCH_BYTES = 8 * limits.MIB
# An orphan has these in place of a session (`origins.py`).
_ORPHAN_FIELDS = ("session_key", "user_keys", "feedback_keys", "orphan_digests")


@dataclass(frozen=True)
class CopyCounts:
    """What became of the chosen rows. Each is counted once."""

    added: int = 0
    corrected: int = 0  # It was there already, and got the original's corrected answer.
    present: int = 0  # It was there already.
    deleted: int = 0  # Someone deleted it there, so it does not come back.
    key_taken: int = 0  # A row there has the same key and other cells.

    @property
    def total(self) -> int:
        return sum(astuple(self))

    def __add__(self, other: "CopyCounts") -> "CopyCounts":
        return CopyCounts(*map(add, astuple(self), astuple(other)))


def check_target(dataset: Dataset, to: Dataset) -> None:
    if to.pk == dataset.pk:
        raise ValidationError({"to": "The rows are in this dataset already. Choose another."})
    if to.team_id != dataset.team_id:
        raise ValidationError({"to": "Rows can be copied only within their team."})
    if to.mode != dataset.mode:
        theirs, ours = to.get_mode_display().lower(), dataset.get_mode_display().lower()
        raise ValidationError({"to": f"“{to}” has {theirs}. Choose a dataset with {ours}, as this one has."})


def copy_selection(
    selection: RowSelection, *, to: Dataset, cursor: str | None = None, seconds: float = inf
) -> tuple[CopyCounts, str | None]:
    """Returns the counts and, if the time ran out, the cursor from which a later call goes on."""
    counts = CopyCounts()

    def copy_batch(rows: RowQuerySet) -> int:
        nonlocal counts
        counts += (batch := copy_rows(dataset=selection.dataset, rows=rows, to=to))
        return batch.added

    cursor = selection.apply(copy_batch, cursor, seconds).cursor
    return counts, cursor


def copy_rows(*, dataset: Dataset, rows: RowQuerySet, to: Dataset) -> CopyCounts:
    """Copies those of the rows that are current in the dataset. Batches commit separately."""
    check_target(dataset, to)
    size = F("version__size") + Coalesce("version__history__total_size", 0)
    sizes = rows.in_dataset(dataset.pk).filter(state=RowState.CURRENT).order_by("pk").values_list("pk", size)
    parts = batches.split(sizes, size=itemgetter(1), budget=BATCH_BYTES, max_items=BATCH_ROWS)
    return sum((_copy_batch(dataset.pk, [pk for pk, _ in part], to.pk) for part in parts), CopyCounts())


@transaction.atomic
def _copy_batch(dataset_id: int, row_ids: Sequence[int], to_id: int) -> CopyCounts:
    # With the originals' dataset locked too, no erasure or retention comes between reading and writing.
    locked = {each.pk: each for each in Dataset.objects.locked().filter(pk__in=[dataset_id, to_id])}
    if len(locked) < 2:
        raise ValidationError("One of the two datasets has just been deleted.")
    dataset, to = locked[dataset_id], locked[to_id]
    prefer_indexes()
    current = Row.objects.filter(pk__among=row_ids, state=RowState.CURRENT)
    originals = list(current.select_related("version").order_by("pk"))
    for row in originals:
        # A mask that was switched on lately may not have reached the stored cells.
        row.version.cells = mask_cells(dataset, row.version.cells)
    counterparts = _counterparts(originals, to)
    new = [row for row in originals if row.pk not in counterparts]
    pairs = [(row, counterparts[row.pk]) for row in originals if row.pk in counterparts]
    return CopyCounts(added=_add(new, dataset, to)) + _reconcile(pairs, to)


def _lineage(row: Row) -> list[int]:
    """The ids of the first original, of each copy since, and of the row itself."""
    return [*(row.copied_from or ()), row.pk]


def _identity(row: Row) -> UUID:
    return row.identity or identity_of("copy", _lineage(row)[0])


def _counterparts(originals: Sequence[Row], to: Dataset) -> dict[int, Row]:
    """Returns, by an original's id, the target's row with its identity or with the same first original."""
    firsts = [_lineage(row)[0] for row in originals]
    in_target = Row.objects.in_dataset(to.pk).select_related("version")
    by_identity = {row.identity: row for row in in_target.with_identities(map(_identity, originals))}
    related = in_target.filter(Q(pk__among=firsts) | Q(copied_from__overlap=firsts))
    by_first = {_lineage(row)[0]: row for row in related}
    return {
        row.pk: found
        for row, first in zip(originals, firsts, strict=True)
        if (found := by_first.get(first) or by_identity.get(_identity(row)))
    }


def _add(originals: Sequence[Row], dataset: Dataset, to: Dataset) -> int:
    if not originals:
        return 0
    keys = RowKeys(dataset)
    copied_histories = histories.copies_for(to, [row.version for row in originals], masks=dataset.masks)
    inputs = [
        RowInput(
            row.version.cells,
            _identity(row),
            keys.masked(row.key),
            occurred_at=row.occurred_at,
            session_id=row.session_id,
            turn=row.turn,
            source_revision=row.source_revision,
            was_edited=row.edited,
            history=history,
        )
        for row, history in zip(originals, copied_histories, strict=True)
    ]
    appended = append(dataset_id=to.pk, rows=inputs, origin=RowOrigin.COPY)
    links = [
        {"id": pk, "copied_from": _lineage(row)} | {name: getattr(row, name) for name in _ORPHAN_FIELDS}
        for row, pk in zip(originals, appended.row_ids, strict=True)
    ]
    bulk.update(Row, links)
    return len(appended.added)


def _reconcile(pairs: Sequence[tuple[Row, Row]], to: Dataset) -> CopyCounts:
    """Takes originals with their counterparts, and brings those the corrected answers that they lack."""
    counts = CopyCounts()
    edits: list[tuple[Row, Row, Cells]] = []
    for original, there in pairs:
        cells = mask_cells(to, original.version.cells)
        if there.state == RowState.DELETED:
            counts += CopyCounts(deleted=1)
        elif there.state == RowState.RETIRED:
            edits.append((original, there, cells))
            counts += CopyCounts(added=1)
        elif there.version.digest == original.version.digest:
            counts += CopyCounts(present=1)
        elif there.key and _lineage(there)[0] != _lineage(original)[0] and there.version.cells != cells:
            counts += CopyCounts(key_taken=1)
        elif _lacks_correction(there, original, cells.get(EXPECTED), to):
            edits.append((original, there, there.version.cells | {EXPECTED: cells[EXPECTED]}))
            counts += CopyCounts(corrected=1)
        else:
            counts += CopyCounts(present=1)
    if edits:
        inputs = [RowInput(cells, edits_row=there.pk) for _, there, cells in edits]
        append(dataset_id=to.pk, rows=inputs, origin=RowOrigin.COPY)
        # These rows now hold their originals' text, so erasing an original must find them.
        links = [
            {"id": there.pk, "copied_from": list(dict.fromkeys([*(there.copied_from or ()), *_lineage(row)]))}
            for row, there, _ in edits
            if there.pk not in _lineage(row)
        ]
        bulk.update(Row, links)
    return counts


def _lacks_correction(there: Row, original: Row, answer: Any, to: Dataset) -> bool:
    """An answer is replaced only if the original once had it too. Any other is someone's own edit."""
    if answer in (None, "") or (theirs := there.version.cells.get(EXPECTED)) == answer:
        return False
    earlier = RowVersion.objects.filter(row=original).values_list("cells", flat=True)
    return theirs in (None, "") or any(
        mask_cells(to, cells).get(EXPECTED) == theirs for cells in earlier.iterator(chunk_size=20)
    )
