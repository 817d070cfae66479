from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from django.db import transaction
from ninja import Query
from pydantic import Field

from autopop import personal_data
from autopop.api.base import OPTIONAL, Body, Listing, Name, Request, Router, Window, fill, find_dataset
from autopop.datasets import manage
from autopop.models import Dataset, Mode
from autopop.teams import edits, flags
from autopop.upkeep import deletion

router = Router("Datasets", flag=flags.EVALUATIONS)

Mask = StrEnum("Mask", list(personal_data.KINDS))  # type: ignore[misc]
Masks = Annotated[list[Mask], Field(description="What is masked in rows added or changed from now on.")]


class DatasetChange(Body):
    name: Name = OPTIONAL
    mode: Mode = OPTIONAL
    masks: Masks = OPTIONAL


class NewDataset(DatasetChange):
    name: Name
    mode: Mode = Field(Mode.MESSAGE, description="A row for each turn, or each session. It cannot change.")


@dataclass
class DatasetOut:
    id: int
    name: str
    mode: Mode
    masks: Masks
    row_count: int
    columns: list[str]
    created_at: datetime


def _show(dataset: Dataset) -> DatasetOut:
    return fill(DatasetOut, dataset)


@router.get("/datasets", response=Listing[DatasetOut])
def list_datasets(request: Request, window: Query[Window]) -> Listing[DatasetOut]:
    return window.listing(request.auth.datasets.all(), _show)


@router.post("/datasets", response={201: DatasetOut})
def create_dataset(request: Request, body: NewDataset) -> DatasetOut:
    return _show(manage.save_dataset(body.apply_to(Dataset(team=request.auth))))


@router.get("/datasets/{dataset}", response=DatasetOut)
def read_dataset(request: Request, dataset: str) -> DatasetOut:
    return _show(find_dataset(request, dataset))


@router.patch("/datasets/{dataset}", response=DatasetOut)
@transaction.atomic
def update_dataset(request: Request, dataset: str, body: DatasetChange) -> DatasetOut:
    return _show(manage.save_dataset(body.apply_to(edits.locked(find_dataset(request, dataset)))))


@router.delete("/datasets/{dataset}", response={204: None})
def delete_dataset(request: Request, dataset: str) -> None:
    """Deletes its rows, rules, configs, runs and results too."""
    deletion.delete_dataset(find_dataset(request, dataset))
