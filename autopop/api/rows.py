"""Endpoints for a dataset's rows and their versions."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any

import msgspec
from django.core.exceptions import ValidationError
from django.db.models import F, TextField
from django.db.models.functions import Cast
from pydantic import Field, StrictBool, StrictInt

from autopop import limits
from autopop.analysis import weights
from autopop.analysis.summaries import scores_by_row
from autopop.api.base import OPTIONAL, Body, Listing, Name, Out, PageQuery, Pagination, Request, Router, find
from autopop.api.datasets import SamplingOut, find_dataset, named_target
from autopop.api.notes import NewestNotes, show_newest
from autopop.api.snapshots import SnapshotName, snapshot_if_named
from autopop.api.sources import find_source
from autopop.datasets import copies, histories, rows, samples, snapshots
from autopop.datasets.bulk_edits import RowSelection
from autopop.datasets.search import RowSearch
from autopop.db import paging
from autopop.models import Dataset, EvaluationResult, Note, ResultStatus, Row, RowOrigin, RowState, Snapshot
from autopop.models.datasets import RowVersionQuerySet
from autopop.teams import flags
from autopop.traffic.chat import ShortText

router = Router("Rows", flag=flags.EVALUATIONS)

Cells = Annotated[dict[str, Any], Field(examples=[{"input": "Where is my order?", "output": "On its way."}])]
SEARCH = {
    "parameters": [
        {"in": "query", "name": name, "description": each.extra["help_text"], "schema": {"type": "string"}}
        for name, each in RowSearch.base_filters.items()
    ]
}


class NewRow(Body):
    cells: Cells
    key: ShortText | None = Field(None, description="The row is skipped if this key was ever added.")


class RowBatch(Body):
    rows: list[NewRow] = Field(fail_fast=True)


class RowChange(Body):
    cells: Cells


class SelectedRows(Body):
    ids: list[Annotated[StrictInt, Field(ge=1, lt=2**63)]] = OPTIONAL
    all: StrictBool = Field(False, description="In place of `ids`: every row that matches the search.")


class RowsChange(SelectedRows):
    cells: Cells


class RowsCopy(SelectedRows):
    to: Name = Field(description="The name of another dataset with the same mode.", examples=["regressions"])


class RowsSample(Body):
    to: Name = Field(description="The name of another dataset with the same mode.", examples=["varied"])
    rows: StrictInt = Field(description="How many rows to copy.", examples=[100])
    columns: Annotated[list[str], Field(description="To compare. By default `input`, or else all.")] = (
        OPTIONAL
    )


class CopiedOut(Out):
    added: int
    corrected: Annotated[int, Field(description="Were there already, and got their corrected answers.")]
    present: Annotated[int, Field(description="Left out, because they were there already.")]
    deleted: Annotated[int, Field(description="Left out, because someone had deleted them there.")]
    key_taken: Annotated[int, Field(description="Left out, because other rows there have their keys.")]
    not_found: Annotated[int, Field(description="`ids` that are not current rows that match the search.")]


class ChangedOut(Out):
    changed: Annotated[int, Field(description="How many rows were deleted, or got a new version.")]


class VersionOut(Out):
    id: int
    cells: Cells
    created_at: datetime


class HistoryOut(Out):
    cells: Cells
    cut_columns: Annotated[list[str], Field(description="Columns that hold only the end of the history.")]


class AddedOut(Out):
    ids: Annotated[list[int], Field(description="The id of each row that was sent, new or not.")]
    added: Annotated[int, Field(description="How many were new.")]


class VerdictOut(Out):
    status: ResultStatus
    score: float | None
    passed: bool | None
    label: str
    reason: str


class ScoreOut(VerdictOut):
    config: str
    run_id: int
    is_replay: Annotated[
        bool, Field(description="Whether it scores a replay's answer, not the recorded one.")
    ]


class RowOut(Out):
    id: int
    cells: Cells
    key: str | None
    session_id: str | None
    turn: int | None
    rule: str | None
    origin: RowOrigin
    edited: bool
    occurred_at: datetime
    stands_for: Annotated[
        int | None, Field(description="Itself, and what rules skipped as repeats of it. Null in a snapshot.")
    ]
    scores: Annotated[
        dict[str, ScoreOut],
        Field(description="The latest results, by evaluator. A second config's go under CONFIG/EVALUATOR."),
    ]


class NotedRowOut(RowOut):
    notes: NewestNotes


class SessionRowOut(Out):
    id: int
    dataset: str
    turn: int | None


def _find(
    request: Request, dataset: str, row: int, snapshot: str | None = None
) -> tuple[Row, Snapshot | None]:
    found = find_dataset(request, dataset)
    held_by = snapshot_if_named(found, snapshot)
    return find(snapshots.rows_of(found, held_by), "row", pk=row), held_by


def _versions(row: Row, snapshot: Snapshot | None) -> RowVersionQuerySet:
    """The newest comes first."""
    versions = row.versions.order_by("-id")
    return versions.filter(number__lte=snapshot.last_number) if snapshot else versions


def _show(dataset: Dataset, row_ids: Sequence[int], snapshot: Snapshot | None = None) -> list[RowOut]:
    found = Row.objects.filter(pk__among=row_ids).order_by("id")
    found = found.annotate(
        was_edited=snapshot.of_version("edited") if snapshot else F("edited"),
        session_name=snapshots.session_id(snapshot),
    )
    records = found.values_list(
        *("id", "key", "session_name", "turn", "rule__name", "origin", "was_edited", "occurred_at"),
        # The stored JSON goes out as it is, without being parsed.
        Cast(snapshots.of_version(snapshot, "cells"), TextField()),
        named=True,
    )
    scores = {} if snapshot else scores_by_row(row_ids)
    weighing = None if snapshot else weights.of_rows(dataset, row_ids)
    stands_for = weighing.answer() if weighing else {}
    return [
        RowOut.of(
            record,
            cells=msgspec.Raw(record[-1]),
            key=record.key or None,
            edited=record.was_edited,
            session_id=record.session_name or None,
            rule=record.rule__name,
            stands_for=None if snapshot else stands_for.get(record.id, 1),
            scores=show_scores(scores.get(record.id, [])),
        )
        for record in records
    ]


def show_scores(results: list[EvaluationResult]) -> dict[str, ScoreOut]:
    scores: dict[str, ScoreOut] = {}
    for result in results:
        config, evaluator = result.config_name, result.evaluator_name  # type: ignore[attr-defined]
        is_replay = vars(result)["is_replay"]
        name = f"{config}/{evaluator}" if evaluator in scores or is_replay else evaluator
        scores[name] = ScoreOut.of(result, config=config)
    return scores


def _show_one(row: Row, snapshot: Snapshot | None = None) -> NotedRowOut:
    if shown := _show(row.dataset, [row.pk], snapshot):
        notes = [] if snapshot else show_newest(Note.objects.of_row(row), masked_for=row.dataset)
        return NotedRowOut.of(shown[0], notes=notes)
    raise Row.DoesNotExist  # Its dataset has just been deleted.


def _fullness(item: Mapping[str, Any]) -> float:
    return float(item["size"] / limits.MAX_PAGE_BYTES)


def select_rows(request: Request, name: str, body: SelectedRows) -> RowSelection:
    dataset = find_dataset(request, name)
    if body.all == (body.ids is not None):
        raise ValidationError({"ids": 'Give either `ids`, or "all": true for every row that matches.'})
    # A program that deletes rows by their text must not lose another because someone wrote a note on it.
    search = RowSearch(dataset, request.GET, cells_only=True)
    return RowSelection(dataset, search, body.ids, dataset.last_number)


@router.get("/datasets/{dataset}/rows", response=Listing[RowOut], openapi_extra=SEARCH)
def list_rows(
    request: Request, dataset: str, pagination: PageQuery, snapshot: SnapshotName = None
) -> Listing[RowOut]:
    """The oldest comes first. Large rows or a slow search end a page early, so follow `next` to the end."""
    found = find_dataset(request, dataset)
    held_by, besides = snapshot_if_named(found, snapshot), {*Pagination.model_fields, "snapshot"}
    sizes = snapshots.rows_of(found, held_by).values("id", size=snapshots.of_version(held_by, "size"))
    if request.GET.keys() - besides:
        narrow = RowSearch(found, request.GET, besides=besides, snapshot=held_by).filter_queryset
        page = paging.scan(sizes, narrow, order=["id"], fullness=_fullness, **pagination.model_dump())
    else:
        page = pagination.page(sizes, fullness=_fullness)
    return Listing(_show(found, [row["id"] for row in page.items], held_by), page.next)


@router.get("/sources/{source}/rows", response=Listing[SessionRowOut])
def find_rows_of_session(
    request: Request, source: str, session: str, pagination: PageQuery
) -> Listing[SessionRowOut]:
    """The rows made from a session, in every dataset."""
    found = find(find_source(request, source).sessions.all(), "session", external_id=session)
    made = found.rows.filter(state=RowState.CURRENT).select_related("dataset")
    return pagination.listing(made, lambda row: SessionRowOut(row.pk, row.dataset.name, row.turn))


@router.post("/datasets/{dataset}/rows/update", response=ChangedOut, openapi_extra=SEARCH)
def update_rows(request: Request, dataset: str, body: RowsChange) -> ChangedOut:
    """Sets these cells in the chosen rows that match the search. Batches commit separately."""
    return ChangedOut(select_rows(request, dataset, body).set_cells(body.cells).changed)


@router.post("/datasets/{dataset}/rows/delete", response=ChangedOut, openapi_extra=SEARCH)
def delete_rows(request: Request, dataset: str, body: SelectedRows) -> ChangedOut:
    """Deletes the chosen rows that match the search. Batches commit separately."""
    return ChangedOut(select_rows(request, dataset, body).delete().changed)


@router.post("/datasets/{dataset}/rows/copy", response=CopiedOut, openapi_extra=SEARCH)
def copy_rows(request: Request, dataset: str, body: RowsCopy) -> CopiedOut:
    """Copies the chosen rows that match the search to another dataset. Batches commit separately."""
    selection = select_rows(request, dataset, body)
    counts, _ = copies.copy_selection(selection, to=named_target(request, body.to))
    return CopiedOut.of(counts, not_found=len(set(body.ids)) - counts.total if body.ids else 0)


@router.post("/datasets/{dataset}/rows/sample", response={202: SamplingOut}, openapi_extra=SEARCH)
def sample_rows(request: Request, dataset: str, body: RowsSample) -> SamplingOut:
    """Starts to copy a diverse sample of the rows that match. The other dataset's `sampling` follows it."""
    found, to = find_dataset(request, dataset), named_target(request, body.to)
    search = RowSearch(found, request.GET)
    return SamplingOut.of(samples.start(found, search, to=to, rows=body.rows, columns=body.columns))


@router.post("/datasets/{dataset}/rows", response={201: AddedOut})
def add_rows(request: Request, dataset: str, body: RowBatch) -> AddedOut:
    """Adds all of the rows or none."""
    given = [(row.cells, row.key) for row in body.rows]
    appended = rows.add_rows(dataset=find_dataset(request, dataset), rows=given, origin=RowOrigin.API)
    return AddedOut(ids=appended.row_ids, added=len(appended.added))


@router.get("/datasets/{dataset}/rows/{int:row}", response=NotedRowOut)
def read_row(request: Request, dataset: str, row: int, snapshot: SnapshotName = None) -> NotedRowOut:
    """With its own notes and its conversation's, masked as the dataset is. A snapshot holds no notes."""
    return _show_one(*_find(request, dataset, row, snapshot))


@router.get("/datasets/{dataset}/rows/{int:row}/history", response=HistoryOut)
def read_row_history(request: Request, dataset: str, row: int, snapshot: SnapshotName = None) -> HistoryOut:
    """The row's cells as a replay reads them: with the whole history in place of the last 20 messages."""
    version = _versions(*_find(request, dataset, row, snapshot))[:1].get()
    return HistoryOut(histories.whole_cells(version), histories.cut_columns([version.pk])[version.pk])


@router.get("/datasets/{dataset}/rows/{int:row}/versions", response=Listing[VersionOut])
def list_row_versions(
    request: Request, dataset: str, row: int, pagination: PageQuery, snapshot: SnapshotName = None
) -> Listing[VersionOut]:
    """The newest comes first."""
    versions = _versions(*_find(request, dataset, row, snapshot))
    page = pagination.page(versions.values("id", "size"), order=["-id"], fullness=_fullness)
    shown = versions.filter(pk__among=[version["id"] for version in page.items])
    return Listing([VersionOut.of(version) for version in shown], page.next)


@router.patch("/datasets/{dataset}/rows/{int:row}", response=NotedRowOut)
def update_row(request: Request, dataset: str, row: int, body: RowChange) -> NotedRowOut:
    """Changes the given cells and keeps the rest. The row's conversation no longer refreshes it."""
    found, _ = _find(request, dataset, row)
    rows.edit_row(found, changes=body.cells)
    return _show_one(found)


@router.delete("/datasets/{dataset}/rows/{int:row}", response={204: None})
def delete_row(request: Request, dataset: str, row: int) -> None:
    """Neither a rule nor its key adds the row again. Runs that scored it keep their results."""
    found, _ = _find(request, dataset, row)
    rows.delete_rows(dataset=found.dataset, rows=Row.objects.filter(pk=found.pk))
