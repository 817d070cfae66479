"""Makes and deletes snapshots, and reads a dataset's rows either as they are now or as one holds them."""

from django.db import transaction
from django.db.models import F, Max, Subquery

from autopop.db import clock
from autopop.models import Dataset, Snapshot
from autopop.models.datasets import RowQuerySet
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
