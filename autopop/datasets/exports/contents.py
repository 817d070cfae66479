"""What an export holds, whatever its format, and how a dataset's rows are read for one.

Each batch takes a few short queries, so no transaction is open while the client reads.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Required, TypedDict, cast

from django.db.models import Exists, Max, OuterRef, Q

from autopop import limits
from autopop.datasets import facets, snapshots
from autopop.datasets.export_format import NOTE_FIELDS, ROW_FIELDS, SCORE_PARTS
from autopop.datasets.records import Cells
from autopop.datasets.search import RowSearch
from autopop.db import paging
from autopop.filters.vocabulary import NOTE_TEXTS
from autopop.models import Dataset, EvaluationResult, Note, Row
from autopop.models.notes import NOTE_OF_ROW
from autopop.text import personal_data

BATCH_LINES = 2000
BATCH_BYTES = limits.MIB  # A paused download holds a batch, which takes about four times this.


class ExportLine(TypedDict, total=False):
    """One row, or one result of a run. A field that would be empty is left out."""

    cells: Required[Cells]
    key: str
    row_id: Required[int]
    session_id: str
    turn: int
    version_id: Required[int]  # It is only for finding the row's history, and is not written to the file.
    occurred_at: str
    evaluator: str
    scores: dict[str, dict[str, Any]]  # by the score's name, and then by each of SCORE_PARTS
    notes: list[str]
    failure_modes: list[str]


@dataclass(frozen=True)
class Export:
    name: str
    columns: list[str]
    fields: tuple[str, ...]  # The fields of a line that a table shows beside its cells and scores.
    score_names: list[str]
    batches: Callable[[], Iterator[list[ExportLine]]]
    note_fields: tuple[str, ...] = ()  # A table shows these after its scores.


def of_rows(dataset: Dataset, search: RowSearch) -> Export:
    """Exports the matching rows among those that the dataset has now, with their latest results.

    If the search is of a snapshot, it exports those that the snapshot holds, with no results.
    """
    search.check()
    if snapshot := search.snapshot:
        batches = partial(_row_batches, dataset, search, last=snapshot.last_row, names={})
        return Export(f"{dataset}-{snapshot}", snapshot.columns, ("row_id", *ROW_FIELDS), [], batches)
    last = dataset.rows.aggregate(last=Max("id", default=0))["last"]
    dataset.refresh_from_db(fields=["columns"])
    replaying = {config.pk for config in dataset.configs.all() if config.candidate}
    names: dict[tuple[int, int], str] = {}
    for config_id, evaluator_id, config, name in sorted(search.uses):
        # A replay's score is not the recorded answer's, so it never has the evaluator's plain name.
        is_taken = name in names.values() or config_id in replaying
        names[config_id, evaluator_id] = f"{config}/{name}" if is_taken else name
    notes = Note.objects.filter(team=dataset.team_id)
    in_dataset = Row.objects.in_dataset(dataset.pk).filter(session=OuterRef("session"), session__isnull=False)
    has_notes = notes.filter(Q(dataset=dataset) | Exists(in_dataset)).exists()
    batches = partial(_row_batches, dataset, search, last=last, names=names, has_notes=has_notes)
    fields, note_fields = ("row_id", *ROW_FIELDS), NOTE_FIELDS if has_notes else ()
    return Export(dataset.name, dataset.columns, fields, list(names.values()), batches, note_fields)


def _row_batches(
    dataset: Dataset,
    search: RowSearch,
    *,
    last: int,
    names: dict[tuple[int, int], str],
    has_notes: bool = False,
) -> Iterator[list[ExportLine]]:
    among, session = snapshots.rows_of(dataset, search.snapshot), snapshots.session_id(search.snapshot)
    of_version = partial(snapshots.of_version, search.snapshot)
    sized = among.filter(pk__lte=last).values("id", size=of_version("size"))
    page = partial(paging.page, sized, order=["id"], fullness=lambda row: row["size"] / BATCH_BYTES)
    for batch in pages(page):
        rows = search.filter_queryset(among.filter(pk__among=[row["id"] for row in batch]))
        found = rows.values_list(
            "id", of_version("pk"), of_version("cells"), "key", session, "turn", "occurred_at"
        )
        lines: dict[int, ExportLine] = {}
        for pk, version_id, cells, key, session_id, turn, occurred_at in found:
            fields = {"key": key, "row_id": pk, "session_id": session_id, "turn": turn}
            filled = {name: value for name, value in fields.items() if value}
            filled |= {"version_id": version_id, "occurred_at": occurred_at.isoformat()}
            lines[pk] = cast(ExportLine, {"cells": cells, **filled})
        results = EvaluationResult.objects.filter(row_id__among=lines if names else [], is_latest=True)
        for pk, config, evaluator, *parts in results.values_list("row", "config", "evaluator", *SCORE_PARTS):
            if name := names.get((config, evaluator)):
                lines[pk].setdefault("scores", {})[name] = dict(zip(SCORE_PARTS, parts, strict=True))
        if has_notes:
            _add_notes(dataset, lines)
        yield list(lines.values())
    # This raises if the dataset was deleted midway, so that the file does not pass for a whole one.
    Dataset.objects.get(pk=dataset.pk)


def _add_notes(dataset: Dataset, lines: dict[int, ExportLine]) -> None:
    texts = facets.of_notes(f"{NOTE_TEXTS} {NOTE_OF_ROW} ORDER BY n.id")
    rows = Row.objects.filter(pk__among=lines)
    for pk, notes, modes in rows.values_list("pk", texts, facets.values_of("failure_mode")):
        if notes:
            lines[pk]["notes"] = personal_data.mask(notes, dataset.masks)
        if modes:
            lines[pk]["failure_modes"] = modes


def pages(page: Callable[..., paging.Page[Any]]) -> Iterator[list[Any]]:
    cursor: str | None = ""
    while cursor is not None:
        found = page(cursor=cursor, limit=BATCH_LINES)
        yield found.items
        cursor = found.next
