from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import msgspec
from django.db.models import TextField
from django.db.models.functions import Cast
from ninja import Query
from pydantic import Field

from autopop import limits
from autopop.api.base import Body, Listing, Request, Router, Window, fill, find, find_dataset
from autopop.datasets import rows
from autopop.models import EvaluationResult, Origin, ResultStatus, Row
from autopop.runs.summaries import scores_by_row
from autopop.teams import flags
from autopop.traffic.chat import Label

router = Router("Rows", flag=flags.EVALUATIONS)

Cells = Annotated[dict[str, Any], Field(examples=[{"input": "Where is my order?", "output": "On its way."}])]


class NewRow(Body):
    cells: Cells
    key: Label | None = Field(None, description="A row whose key the dataset has seen is left out.")


class RowBatch(Body):
    rows: list[NewRow] = Field(fail_fast=True)


class RowChange(Body):
    cells: Cells


@dataclass
class AddedOut:
    ids: Annotated[list[int], Field(description="For each row sent, whether it was new or not.")]
    added: Annotated[int, Field(description="How many were new.")]


@dataclass
class ScoreOut:
    status: ResultStatus
    score: float | None
    passed: bool | None
    label: str
    reason: str
    config: str
    run_id: int


@dataclass
class RowOut:
    id: int
    cells: Cells
    key: str | None
    session_id: str | None
    turn: int | None
    rule: str | None
    origin: Origin
    edited: bool
    occurred_at: datetime
    scores: Annotated[
        dict[str, ScoreOut],
        Field(description="The latest results, by evaluator. A second config's go under CONFIG/EVALUATOR."),
    ]


def _find(request: Request, dataset: str, row: int) -> Row:
    return find(find_dataset(request, dataset).current_rows(), "row", pk=row)


def _show(row_ids: Sequence[int]) -> list[RowOut]:
    found = Row.objects.filter(pk__among=row_ids).order_by("id")
    records = found.values_list(
        *("id", "key", "session__external_id", "turn", "rule__name", "origin", "edited", "occurred_at"),
        # The stored JSON goes out as it is, without being parsed.
        Cast("version__cells", TextField()),
        named=True,
    )
    scores = scores_by_row(row_ids)
    return [
        fill(
            RowOut,
            record,
            cells=msgspec.Raw(record[-1]),
            key=record.key or None,
            session_id=record.session__external_id,
            rule=record.rule__name,
            scores=_show_scores(scores.get(record.id, [])),
        )
        for record in records
    ]


def _show_scores(results: list[EvaluationResult]) -> dict[str, ScoreOut]:
    scores: dict[str, ScoreOut] = {}
    for result in results:
        config, evaluator = result.config_name, result.evaluator_name  # type: ignore[attr-defined]
        name = f"{config}/{evaluator}" if evaluator in scores else evaluator
        scores[name] = fill(ScoreOut, result, config=config)
    return scores


def _show_one(row: Row) -> RowOut:
    if shown := _show([row.pk]):
        return shown[0]
    raise Row.DoesNotExist  # its dataset has just been deleted


@router.get("/datasets/{dataset}/rows", response=Listing[RowOut])
def list_rows(request: Request, dataset: str, window: Query[Window]) -> Listing[RowOut]:
    """The oldest comes first. Large rows end a page before its `limit`."""
    sizes = find_dataset(request, dataset).current_rows().values("id", "version__size")
    page = window.page(sizes, fullness=lambda row: row["version__size"] / limits.MAX_PAGE_BYTES)
    return Listing(_show([row["id"] for row in page.items]), page.next)


@router.post("/datasets/{dataset}/rows", response={201: AddedOut})
def add_rows(request: Request, dataset: str, body: RowBatch) -> AddedOut:
    """Adds all of the rows or none."""
    given = [(row.cells, row.key) for row in body.rows]
    appended = rows.add_rows(dataset=find_dataset(request, dataset), rows=given, origin=Origin.API)
    return AddedOut(ids=appended.row_ids, added=len(appended.added))


@router.get("/datasets/{dataset}/rows/{int:row}", response=RowOut)
def read_row(request: Request, dataset: str, row: int) -> RowOut:
    return _show_one(_find(request, dataset, row))


@router.patch("/datasets/{dataset}/rows/{int:row}", response=RowOut)
def update_row(request: Request, dataset: str, row: int, body: RowChange) -> RowOut:
    """Changes the given cells and keeps the rest. The row's conversation no longer refreshes it."""
    found = _find(request, dataset, row)
    rows.edit_row(found, changes=body.cells)
    return _show_one(found)


@router.delete("/datasets/{dataset}/rows/{int:row}", response={204: None})
def delete_row(request: Request, dataset: str, row: int) -> None:
    """The row never comes back, by a rule or by its key. Runs that scored it keep their results."""
    found = _find(request, dataset, row)
    rows.delete_rows(dataset=found.dataset, rows=Row.objects.filter(pk=found.pk))
