"""Makes and deletes snapshots, reads rows as they are now or as one holds them, and finds what has changed.

A row is added as version 1, edited (version 2), deleted (removal 1) and restored (version 3). A snapshot at
version 2 and removal 0 holds version 2. One at version 2 and removal 1 does not hold the row.
"""

from collections.abc import Collection
from typing import NamedTuple

from django.db import transaction
from django.db.models import Case, F, Max, OuterRef, Q, Subquery, TextField, When
from django.db.models.functions import Coalesce
from django.db.models.lookups import Exact

from autopop.db import clock
from autopop.models import Dataset, Row, RowState, RowVersion, Snapshot
from autopop.models.datasets import RowQuerySet, RowVersionQuerySet
from autopop.teams import changes

FEW_VERSIONS = 2000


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
    """Frees its name, and drops the ids of deleted sessions that only it needed. Its runs stay."""
    Dataset.objects.lock(snapshot.dataset_id)
    changes.deleting(snapshot)
    Snapshot.objects.filter(pk=snapshot.pk).update(deleted_at=clock.now())
    last_held = snapshot.dataset.snapshots.aggregate(last=Max("last_row", default=0))["last"]
    freed = snapshot.dataset.rows.filter(pk__gt=last_held, pk__lte=snapshot.last_row)
    freed.exclude(former_session="").update(former_session="")


def rows_of(dataset: Dataset, snapshot: Snapshot | None) -> RowQuerySet:
    """The snapshot's rows or, with none, the current rows. Read their cells with `of_version`."""
    return snapshot.rows() if snapshot else dataset.current_rows()


def of_version(snapshot: Snapshot | None, field: str = "pk") -> F | Subquery:
    """For a query on `rows_of`, a field of each row's version."""
    return snapshot.of_version(field) if snapshot else F(f"version__{field}")


def session_id(snapshot: Snapshot | None) -> F | Coalesce:
    """For a query on `rows_of`, the id of each row's session. In a snapshot it outlasts the session."""
    linked = F("session__external_id")
    return Coalesce(linked, "former_session", output_field=TextField()) if snapshot else linked


def count_erased(row_ids: Collection[int]) -> None:
    """Takes rows that are about to be erased off their snapshots' counts. The caller locks the datasets."""
    rows = Row.objects.filter(pk__among=row_ids, is_erased=False)
    for snapshot in Snapshot.objects.filter(dataset__in=rows.values("dataset")):
        if lost := rows.in_dataset(snapshot.dataset_id).filter(snapshot.holds()).count():
            snapshot.row_count -= lost
            snapshot.erased_count += lost
            snapshot.save(update_fields=["row_count", "erased_count"])


class Changes(NamedTuple):
    """The rows that differ from a snapshot."""

    added: RowQuerySet
    edited: RowQuerySet
    deleted: RowQuerySet
    restored: RowQuerySet  # They had been deleted or retired before the snapshot, and are back.


def changes_since(snapshot: Snapshot) -> Changes:
    """A row that is back as it was has not changed, and neither has one that was erased."""
    dataset, versions = snapshot.dataset, snapshot.dataset.versions
    newer = versions.filter(number__gt=snapshot.last_number)
    removed_since = versions.filter(removal__gt=snapshot.last_removal)
    came_back = versions.filter(removal__lte=snapshot.last_removal, row__state=RowState.CURRENT)
    # Ids rise with numbers, so a row shows by itself whether its version is newer than the snapshot.
    first_newer = newer.order_by("number").values_list("pk", flat=True).first()
    is_newer = Q(state=RowState.CURRENT, version__gte=first_newer) if first_newer else Q(pk__in=[])
    digest = Subquery(RowVersion.objects.filter(pk=OuterRef("version")).values("digest"))
    differs = ~Q(Exact(digest, snapshot.of_version("digest")))
    is_gone, was_held = ~Q(state=RowState.CURRENT) & Q(is_erased=False), Q(snapshot.holds())

    def older(candidates: Q, condition: Q) -> RowQuerySet:
        # Inside a CASE the cheap tests come first, and stale statistics cannot make PostgreSQL test every
        # row in order to sort them.
        in_order = Case(When(condition, then=True), default=False)
        return dataset.rows.filter(candidates, in_order, pk__lte=snapshot.last_row)

    among_newer = _rows_if_few(newer)
    return Changes(
        added=dataset.current_rows().filter(pk__gt=snapshot.last_row),
        edited=older(among_newer, is_newer & was_held & differs),
        deleted=older(_rows_if_few(removed_since), is_gone & was_held),
        restored=older(among_newer or _rows_if_few(came_back), is_newer & ~was_held),
    )


def _rows_if_few(versions: RowVersionQuerySet) -> Q:
    """Narrows a query to the rows of these versions. Among many, it is quicker to go through every row."""
    row_ids = list(versions.values_list("row", flat=True)[: FEW_VERSIONS + 1])
    return Q(pk__among=row_ids) if len(row_ids) <= FEW_VERSIONS else Q()
