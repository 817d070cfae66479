"""Reads a run's results for an export. `datasets/exports/` writes them in the chosen format."""

from collections.abc import Iterator
from functools import partial

from autopop.datasets.export_format import SCORE_PARTS
from autopop.datasets.exports import contents
from autopop.datasets.exports.contents import Export, ExportLine
from autopop.db import batches
from autopop.models import EvaluationResult, EvaluationRun, RowVersion
from autopop.runs import inputs
from autopop.runs.result_search import ResultSearch

ANSWER_COLUMNS = {name: f"{inputs.CANDIDATE}.{name}" for name in inputs.CONVERSATION_FIELDS}
TRIAL_COLUMN = f"{inputs.CANDIDATE}.trial"


def of_results(run: EvaluationRun, search: ResultSearch) -> Export:
    """Exports each matching result, with the cells that its evaluator was given."""
    search.page(run, cursor=None, limit=1)  # A bad search must be refused before the file starts.
    evaluators = run.evaluators.order_by("pk").values_list("version__evaluator", "version__evaluator__name")
    names = {pk: name for pk, name in evaluators if search.evaluator in ("", name)}
    columns = run.columns
    if run.is_replay:
        answers = [ANSWER_COLUMNS[name] for name in inputs.answer_fields(run.dataset)]
        columns = [*(inputs.name_in_replay(column, columns) for column in columns), *answers]
    if run.trials > 1:
        columns.append(TRIAL_COLUMN)
    lines = partial(_lines, run, search, names)
    return Export(
        f"{run.dataset.name}-run-{run.pk}", columns, ("row_id", "evaluator"), [*names.values()], lines
    )


def _lines(run: EvaluationRun, search: ResultSearch, names: dict[int, str]) -> Iterator[list[ExportLine]]:
    for page in contents.pages(partial(search.page, run)):
        for results in _split_by_size(run, page):
            cells = _cells(run, results)
            yield [
                {
                    "cells": cells[result.row_version_id, result.trial],
                    "row_id": result.row_id,
                    "version_id": result.row_version_id,
                    "evaluator": names[result.evaluator_id],
                    "scores": {names[result.evaluator_id]: {p: getattr(result, p) for p in SCORE_PARTS}},
                }
                for result in results
            ]
    # This raises if the run was deleted midway, so that the file does not pass for a whole one.
    EvaluationRun.objects.get(pk=run.pk)


def _cells(run: EvaluationRun, results: list[EvaluationResult]) -> dict[tuple[int, int], inputs.Cells]:
    """The cells by version id and trial, with a column for each part of a fresh answer."""
    found = {}
    for trial in {result.trial for result in results}:
        version_ids = {result.row_version_id for result in results if result.trial == trial}
        for pk, seen in inputs.cells_seen(run, version_ids, trial=trial).items():
            answer = seen.pop(inputs.CANDIDATE, {}) if run.is_replay else {}
            seen |= {ANSWER_COLUMNS[name]: value for name, value in answer.items()}
            found[pk, trial] = seen | {TRIAL_COLUMN: trial} if run.trials > 1 else seen
    return found


def _split_by_size(run: EvaluationRun, results: list[EvaluationResult]) -> Iterator[list[EvaluationResult]]:
    versions = RowVersion.objects.filter(pk__among={result.row_version_id for result in results})
    sizes = dict(versions.values_list("pk", "size"))
    for pk, size in inputs.answer_sizes(run, sizes).items():
        sizes[pk] += size
    return batches.split(results, size=lambda each: sizes[each.row_version_id], budget=contents.BATCH_BYTES)
