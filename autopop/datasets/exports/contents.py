"""What an export holds: a dataset's rows or a run's results, read a batch at a time.

Each batch is a few short queries, so no transaction is open while the client reads.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.db.models import F, Max

from autopop import limits
from autopop.datasets.export_format import SCORE_PARTS
from autopop.datasets.search import RowSearch
from autopop.db import paging
from autopop.db.bulk import Record
from autopop.models import Dataset, EvaluationResult, EvaluationRun, RowVersion
from autopop.runs import inputs
from autopop.runs.result_search import ResultSearch

BATCH_LINES = 2000
BATCH_BYTES = 4 * limits.MIB
ANSWER_COLUMNS = {name: f"{inputs.CANDIDATE}.{name}" for name in inputs.ANSWER_FIELDS}


@dataclass(frozen=True)
class Export:
    """A line is `{"cells": …, "scores": …}` and its facts, less those that it lacks.

    Its `version_id` is only for finding the row's history, and is in no file.
    """

    name: str
    columns: list[str]
    facts: tuple[str, ...]
    score_names: list[str]
    batches: Callable[[], Iterator[list[Record]]]


def of_rows(dataset: Dataset, search: RowSearch) -> Export:
    """The matching rows among those that the dataset has now, with their latest results."""
    search.check()
    last = dataset.rows.aggregate(last=Max("id", default=0))["last"]
    dataset.refresh_from_db(fields=["columns"])
    replaying = {config.pk for config in dataset.configs.all() if config.candidate}
    names: dict[tuple[int, int], str] = {}
    for use in sorted(search.uses, key=lambda use: (use["config"], use["evaluator"])):
        name = use["evaluator__name"]
        # A replay's score is not the recorded answer's, so it never has the evaluator's plain name.
        is_taken = name in names.values() or use["config"] in replaying
        names[use["config"], use["evaluator"]] = f"{use['config__name']}/{name}" if is_taken else name
    facts = ("row_id", "key", "session_id", "turn", "occurred_at")
    batches = partial(_row_batches, dataset, search, last=last, names=names)
    return Export(dataset.name, dataset.columns, facts, list(names.values()), batches)


def of_results(run: EvaluationRun, search: ResultSearch) -> Export:
    """Each matching result, with the cells that it was given."""
    search.page(run, cursor=None, limit=1)  # refuses a bad search before the file starts
    evaluators = run.evaluators.order_by("pk").values_list("version__evaluator", "version__evaluator__name")
    names = {pk: name for pk, name in evaluators if search.evaluator in ("", name)}
    batches = partial(_result_batches, run, search, names=names)
    name = f"{run.dataset.name}-run-{run.pk}"
    columns = run.dataset.columns_since(run.created_at)
    if run.is_replay:
        columns = [*(inputs.name_in_replay(column, columns) for column in columns), *ANSWER_COLUMNS.values()]
    return Export(name, columns, ("row_id", "evaluator"), list(names.values()), batches)


def _row_batches(
    dataset: Dataset, search: RowSearch, *, last: int, names: dict[tuple[int, int], str]
) -> Iterator[list[Record]]:
    sized = dataset.current_rows().filter(pk__lte=last).values("id", size=F("version__size"))
    for batch in _pages(partial(paging.page, sized, order=["id"], fullness=_fullness)):
        rows = search.filter_queryset(dataset.current_rows().filter(pk__among=[row["id"] for row in batch]))
        found = rows.values_list(
            "id", "version", "version__cells", "key", "session__external_id", "turn", "occurred_at"
        )
        lines: dict[int, Record] = {}
        for pk, version_id, cells, key, session_id, turn, occurred_at in found:
            facts = {
                "key": key,
                "row_id": pk,
                "session_id": session_id,
                "turn": turn,
                "version_id": version_id,
            }
            lines[pk] = {"cells": cells, **{name: fact for name, fact in facts.items() if fact}}
            lines[pk]["occurred_at"] = occurred_at.isoformat()
        results = EvaluationResult.objects.filter(row_id__among=lines, is_latest=True)
        for pk, config, evaluator, *parts in results.values_list("row", "config", "evaluator", *SCORE_PARTS):
            if name := names.get((config, evaluator)):
                lines[pk].setdefault("scores", {})[name] = dict(zip(SCORE_PARTS, parts, strict=True))
        yield list(lines.values())
    Dataset.objects.get(pk=dataset.pk)  # one deleted midway has only seemed to end


def _result_batches(
    run: EvaluationRun, search: ResultSearch, *, names: dict[int, str]
) -> Iterator[list[Record]]:
    for results in _pages(partial(search.page, run)):
        versions = RowVersion.objects.filter(pk__among={result.row_version_id for result in results})
        sizes = dict(versions.values_list("pk", "size"))
        for pk, size in inputs.answer_sizes(run, sizes).items():
            sizes[pk] += size
        for batch in _by_size(results, sizes):
            cells = inputs.cells_seen(run, {result.row_version_id for result in batch})
            for seen in cells.values() if run.is_replay else ():
                seen.update({ANSWER_COLUMNS[name]: v for name, v in seen.pop(inputs.CANDIDATE, {}).items()})
            yield [
                {
                    "cells": cells[result.row_version_id],
                    "row_id": result.row_id,
                    "version_id": result.row_version_id,
                    "evaluator": names[result.evaluator_id],
                    "scores": {names[result.evaluator_id]: {p: getattr(result, p) for p in SCORE_PARTS}},
                }
                for result in batch
            ]
    EvaluationRun.objects.get(pk=run.pk)  # one deleted midway has only seemed to end


def _pages(page: Callable[..., paging.Page[Any]]) -> Iterator[list[Any]]:
    cursor: str | None = ""
    while cursor is not None:
        found = page(cursor=cursor, limit=BATCH_LINES)
        yield found.items
        cursor = found.next


def _fullness(row: Any) -> float:
    return float(row["size"] / BATCH_BYTES)


def _by_size(results: list[EvaluationResult], sizes: dict[int, int]) -> Iterator[list[EvaluationResult]]:
    start = total = 0
    for end, result in enumerate(results, 1):
        total += sizes[result.row_version_id]
        if total > BATCH_BYTES or end == len(results):
            yield results[start:end]
            start, total = end, 0
