"""Makes and deletes snapshots, reads rows as they are now or as one holds them, and finds what has changed.

A row is added as version 1, edited (version 2), deleted (removal 1) and restored (version 3). A snapshot at
version 2 and removal 0 holds version 2. One at version 2 and removal 1 does not hold the row.
"""

from collections.abc import Collection
from typing import NamedTuple

from django.db import transaction
from django.db.models import F, Max, Subquery
from django.db.models.functions import Coalesce

from autopop.db import clock
from autopop.models import Dataset, Row, Snapshot
from autopop.models.datasets import RowQuerySet, RowVersionQuerySet
from autopop.teams import changes


@transaction.atomic
def create(dataset: Dataset, name: str) -> Snapshot:
    # The lock waits for a batch that is being written, so that the numbers and the count agree.
    dataset = Dataset.objects.locked().get(pk=dataset.pk)
    snapshot = Snapshot(
        dataset=dataset,
        name=name,
        last_number=dataset.last_number,
        last_removal=dataset.last_removal,
        last_row=dataset.rows.aggregate(last=Max("id", default=0))["last"],
        columns=dataset.columns,
        row_count=dataset.row_count,
    )
    snapshot.validate(among=dataset.snapshots)
    snapshot.save()
    changes.saved(snapshot, None)
    return snapshot


@transaction.atomic
def delete(snapshot: Snapshot) -> None:
    """Frees its name. No row changes, and its runs stay."""
    Dataset.objects.lock(snapshot.dataset_id)
    changes.deleting(snapshot)
    Snapshot.objects.filter(pk=snapshot.pk).update(deleted_at=clock.now())


def rows_of(dataset: Dataset, snapshot: Snapshot | None) -> RowQuerySet:
    """The snapshot's rows or, with none, the current rows. Read their cells with `of_version`."""
    return snapshot.rows() if snapshot else dataset.current_rows()


def of_version(snapshot: Snapshot | None, field: str = "pk") -> F | Subquery:
    """For a query on `rows_of`, a field of each row's version."""
    return snapshot.of_version(field) if snapshot else F(f"version__{field}")


def count_erased(row_ids: Collection[int]) -> None:
    """Takes rows that are about to be erased off their snapshots' counts. The caller locks the datasets."""
    rows = Row.objects.filter(pk__among=row_ids, is_erased=False)
    for snapshot in Snapshot.objects.filter(dataset__in=rows.values("dataset")):
        if lost := rows.in_dataset(snapshot.dataset_id).filter(snapshot.holds()).count():
            snapshot.row_count -= lost
            snapshot.erased_count += lost
            snapshot.save(update_fields=["row_count", "erased_count"])


class Changes(NamedTuple):
    """The rows that differ from a snapshot, each as its newest version."""

    added: RowVersionQuerySet
    edited: RowVersionQuerySet
    deleted: RowVersionQuerySet


def changes_since(snapshot: Snapshot) -> Changes:
    """It reads only later versions and removals. A row that is back as it was has not changed."""
    versions = snapshot.dataset.versions.alias(was_held=Coalesce(snapshot.holds(row="row"), False))
    newer = versions.filter(number__gt=snapshot.last_number).current()
    removed = versions.filter(removal__gt=snapshot.last_removal, row__version=F("pk"), row__is_erased=False)
    held = {"row__lte": snapshot.last_row, "was_held": True}
    return Changes(
        added=newer.filter(was_held=False),
        edited=newer.filter(**held).exclude(digest=snapshot.of_version("digest", row="row")),
        deleted=removed.filter(**held),
    )
