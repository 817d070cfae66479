"""Endpoints for datasets and their columns."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import Http404
from pydantic import Field, StrictBool

from autopop.api.base import OPTIONAL, Body, Listing, Name, Out, PageQuery, Request, Router, find
from autopop.datasets import manage
from autopop.maintenance import deletion, masking
from autopop.maintenance.columns import ColumnUses, columns_of, remove_column
from autopop.models import Dataset, Mode
from autopop.teams import edits, flags
from autopop.text import personal_data

router = Router("Datasets", flag=flags.EVALUATIONS)

Mask = StrEnum("Mask", list(personal_data.KINDS))  # type: ignore[misc]
Masks = Annotated[list[Mask], Field(description="What is masked in rows added or changed from now on.")]


class DatasetSettings(Body):
    name: Name = OPTIONAL
    mode: Mode = OPTIONAL
    masks: Masks = OPTIONAL


class DatasetChange(DatasetSettings):
    mask_existing: StrictBool = Field(
        False, description="Also mask existing rows for good, with every version and the results' text."
    )


class NewDataset(DatasetSettings):
    name: Name
    mode: Mode = Field(Mode.MESSAGE, description="Whether a row is a turn or a session. It is fixed.")


class MaskingOut(Out):
    total: Annotated[int, Field(description="Rows to read, deleted ones included.")]
    read: int
    changed: Annotated[int, Field(description="Rows whose cells or key held something to mask.")]
    error: Annotated[str, Field(description="Why it stopped before its end, if it did.")]
    finished_at: datetime | None


class SamplingOut(Out):
    rows: Annotated[int, Field(description="How many were asked for.")]
    total: Annotated[int, Field(description="Rows to read, whether or not they match the search.")]
    read: int
    added: int
    left_out: Annotated[int, Field(description="Chosen rows that this dataset has, or once had.")]
    error: Annotated[str, Field(description="Why it failed, if it did.")]
    finished_at: Annotated[datetime | None, Field(description="When it ended, with or without an error.")]


class DatasetOut(Out):
    id: int
    name: str
    mode: Mode
    masks: Masks
    masking: Annotated[MaskingOut | None, Field(description="The progress of the latest `mask_existing`.")]
    sampling: Annotated[SamplingOut | None, Field(description="The latest diverse sample into it.")]
    row_count: int
    columns: list[str]
    created_at: datetime


class ColumnsOut(Out):
    columns: list[ColumnUses]


class RemovedOut(Out):
    changed: Annotated[int, Field(description="How many rows got a new version.")]
    column: Annotated[ColumnUses, Field(description="The column as it was. Its `rules` no longer fill it.")]


def find_dataset(request: Request, name: str) -> Dataset:
    return find(request.auth.datasets.all(), "dataset", name=name)


def named_target(request: Request, name: str) -> Dataset:
    """The dataset that a body names in `to`."""
    if found := request.auth.datasets.filter(name=name).first():
        return found
    raise ValidationError({"to": f"There is no dataset “{name}”. Make it first."})


def _show(dataset: Dataset) -> DatasetOut:
    mask, sample = getattr(dataset, "mask_job", None), getattr(dataset, "sample_job", None)
    return DatasetOut.of(
        dataset, masking=mask and MaskingOut.of(mask), sampling=sample and SamplingOut.of(sample)
    )


@router.get("/datasets", response=Listing[DatasetOut])
def list_datasets(request: Request, pagination: PageQuery) -> Listing[DatasetOut]:
    return pagination.listing(request.auth.datasets.select_related("mask_job", "sample_job"), _show)


@router.post("/datasets", response={201: DatasetOut})
def create_dataset(request: Request, body: NewDataset) -> DatasetOut:
    return _show(manage.save_dataset(body.apply_to(Dataset(team=request.auth))))


@router.get("/datasets/{dataset}", response=DatasetOut)
def read_dataset(request: Request, dataset: str) -> DatasetOut:
    return _show(find_dataset(request, dataset))


@router.patch("/datasets/{dataset}", response=DatasetOut)
@transaction.atomic
def update_dataset(request: Request, dataset: str, body: DatasetChange) -> DatasetOut:
    saved = manage.save_dataset(body.apply_to(edits.locked(find_dataset(request, dataset))))
    if body.mask_existing:
        masking.start(saved)
    return _show(saved)


@router.delete("/datasets/{dataset}", response={204: None})
def delete_dataset(request: Request, dataset: str) -> None:
    """Deletes its rows, rules, configs, runs and results too."""
    deletion.delete_dataset(find_dataset(request, dataset))


@router.get("/datasets/{dataset}/columns", response=ColumnsOut)
def read_columns(request: Request, dataset: str) -> ColumnsOut:
    """Lists the columns, with the rules that fill each and the inputs and label imports that read it."""
    return ColumnsOut(list(columns_of(find_dataset(request, dataset)).values()))


@router.delete("/datasets/{dataset}/columns/{path:column}", response=RemovedOut)
def delete_column(request: Request, dataset: str, column: str) -> RemovedOut:
    """Removes the column from every row and from the rules' mappings. Batches commit separately."""
    found = find_dataset(request, dataset)
    if (uses := columns_of(found).get(column)) is None:
        raise Http404("column", f"There is no column “{column}”. List the columns to find it.")
    return RemovedOut(remove_column(found, column).changed, uses)
