from dataclasses import dataclass
from typing import Annotated

from django.http import Http404
from pydantic import Field

from autopop.api.base import Request, Router, find_dataset
from autopop.maintenance.columns import Column, columns_of, remove_column
from autopop.teams import flags

router = Router("Datasets", flag=flags.EVALUATIONS)


@dataclass
class ColumnsOut:
    columns: list[Column]


@dataclass
class RemovedOut:
    changed: Annotated[int, Field(description="How many rows got a new version.")]
    column: Annotated[Column, Field(description="What used it. Its `rules` no longer fill it.")]


@router.get("/datasets/{dataset}/columns", response=ColumnsOut)
def read_columns(request: Request, dataset: str) -> ColumnsOut:
    """Each with the rules that fill it, and the inputs and label imports that read it."""
    return ColumnsOut(list(columns_of(find_dataset(request, dataset)).values()))


@router.delete("/datasets/{dataset}/columns/{path:column}", response=RemovedOut)
def delete_column(request: Request, dataset: str, column: str) -> RemovedOut:
    """Takes it out of every row and of the rules' mappings. Each batch commits by itself."""
    found = find_dataset(request, dataset)
    if (uses := columns_of(found).get(column)) is None:
        raise Http404("column", f"There is no column “{column}”. List the columns to find it.")
    return RemovedOut(remove_column(found, column).changed, uses)
