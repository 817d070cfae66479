"""Endpoints for a dataset's snapshots."""

from datetime import datetime
from typing import Annotated

from django.core.exceptions import ValidationError
from django.http import Http404
from pydantic import Field

from autopop.api.base import Body, Listing, Name, Out, PageQuery, Request, Router, find
from autopop.api.datasets import find_dataset
from autopop.datasets import snapshots
from autopop.models import Dataset, Snapshot
from autopop.teams import flags

router = Router("Snapshots", flag=flags.EVALUATIONS)

SnapshotName = Annotated[
    str | None, Field(description="Read the rows as this snapshot holds them, with no scores.")
]


class NewSnapshot(Body):
    name: Name


class SnapshotOut(Out):
    id: int
    name: str
    row_count: int
    erased_count: Annotated[int, Field(description="Rows that it has lost to erasure.")]
    columns: list[str]
    created_at: datetime


def find_snapshot(dataset: Dataset, name: str) -> Snapshot:
    return find(dataset.snapshots.all(), "snapshot", name=name)


def snapshot_if_named(dataset: Dataset, name: str | None) -> Snapshot | None:
    """For a name in a body or query. An empty one is refused, so that an unset variable is noticed."""
    try:
        return None if name is None else find_snapshot(dataset, name)
    except Http404 as error:
        raise ValidationError({"snapshot": error.args[1]}) from None


@router.get("/datasets/{dataset}/snapshots", response=Listing[SnapshotOut])
def list_snapshots(request: Request, dataset: str, pagination: PageQuery) -> Listing[SnapshotOut]:
    """The newest comes first."""
    return pagination.listing(find_dataset(request, dataset).snapshots.all(), SnapshotOut.of, order=["-id"])


@router.post("/datasets/{dataset}/snapshots", response={201: SnapshotOut})
def create_snapshot(request: Request, dataset: str, body: NewSnapshot) -> SnapshotOut:
    """Names the dataset as it stands. Rows, exports and runs then take the name as `snapshot`."""
    return SnapshotOut.of(snapshots.create(find_dataset(request, dataset), body.name))


@router.get("/datasets/{dataset}/snapshots/{snapshot}", response=SnapshotOut)
def read_snapshot(request: Request, dataset: str, snapshot: str) -> SnapshotOut:
    return SnapshotOut.of(find_snapshot(find_dataset(request, dataset), snapshot))


@router.delete("/datasets/{dataset}/snapshots/{snapshot}", response={204: None})
def delete_snapshot(request: Request, dataset: str, snapshot: str) -> None:
    """Frees its name. No row changes, and its runs stay."""
    snapshots.delete(find_snapshot(find_dataset(request, dataset), snapshot))
