"""A page of compared rows, with the cells, inputs and result that each of the two runs had for them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Q

from autopop.analysis.comparison import Comparison
from autopop.db import paging
from autopop.models import EvaluationResult, EvaluationRun, ResultStatus, Row, RowVersion, RunEvaluator
from autopop.runs.inputs import answer_sizes, cells_seen
from autopop.text import mapping

IN_TROUBLE = Q(status__in=["error", "skipped"]) | Q(passed=False)


@dataclass(frozen=True)
class RowInRun:
    version_id: int
    digest: UUID
    cells: dict[str, Any]
    inputs: dict[str, Any]  # what the evaluator was given or, without one, the cells
    result: EvaluationResult | None
    passed_trials: int


@dataclass(frozen=True)
class PairedRow:
    row_id: int
    before: RowInRun | None  # None if that run does not have the row
    after: RowInRun | None

    @property
    def is_edited(self) -> bool:
        return bool(self.before and self.after and self.before.digest != self.after.digest)


def page(
    comparison: Comparison,
    row_ids: Sequence[int],
    *,
    evaluator: str,
    cursor: str | None,
    limit: int,
    size: int,
) -> paging.Page[PairedRow]:
    """A page of those rows. It ends early once it holds `size` bytes."""
    runs = comparison.before, comparison.after
    near = paging.near(Row.objects.all(), row_ids, cursor=cursor, limit=limit)
    scopes = [_versions(run, near) for run in runs]
    sizes = sum(map(_sizes, runs, scopes), Counter[int]())
    found = paging.page(
        Row.objects.filter(pk__among=near).values("id"),
        order=["id"],
        cursor=cursor,
        limit=limit,
        fullness=lambda row: sizes[row["id"]] / size,
    )
    shown = [row["id"] for row in found.items]
    shared = comparison.shared.get(evaluator)
    run_evaluator = (shared.before, shared.after) if shared else (None, None)
    versions = ([scope[pk] for pk in shown if pk in scope] for scope in scopes)
    before, after = map(_rows_in_run, runs, run_evaluator, versions)
    return paging.Page(
        [PairedRow(pk, before.get(pk), after.get(pk)) for pk in shown], found.next, found.previous
    )


def merit(result: EvaluationResult) -> tuple[bool, bool, int]:
    """Orders a row's trials: errors and skips, then failures, then passes."""
    return result.status == ResultStatus.SCORED, bool(result.passed), result.trial


def _versions(run: EvaluationRun, row_ids: Sequence[int]) -> dict[int, RowVersion]:
    """The version of each row in the run. It takes two queries, since a join might read the whole scope."""
    versions = RowVersion.objects.filter(row_id__among=row_ids).only("row", "size", "digest").in_bulk()
    scoped = run.scope.filter(row_version_id__among=versions).values_list("row_version", flat=True)
    return {versions[pk].row_id: versions[pk] for pk in scoped}


def _sizes(run: EvaluationRun, versions: dict[int, RowVersion]) -> Counter[int]:
    answers = answer_sizes(run, [version.pk for version in versions.values()])
    return Counter({row_id: each.size + answers.get(each.pk, 0) for row_id, each in versions.items()})


def _rows_in_run(
    run: EvaluationRun, run_evaluator: RunEvaluator | None, versions: list[RowVersion]
) -> dict[int, RowInRun]:
    """A row with several trials is shown by its worst."""
    results: list[EvaluationResult] = []
    if run_evaluator:
        results += EvaluationResult.objects.of_rows(
            [each.row_id for each in versions], run_id=run.pk, evaluator_id=run_evaluator.version.evaluator_id
        )
    worst = {each.row_id: each for each in sorted(results, key=merit, reverse=True)}
    passes = Counter(each.row_id for each in results if each.passed)
    trials = {each.pk: worst[each.row_id].trial if each.row_id in worst else 1 for each in versions}
    cells: dict[int, dict[str, Any]] = {}
    for trial in set(trials.values()):
        cells |= cells_seen(run, [pk for pk in trials if trials[pk] == trial], trial=trial)
    return {
        each.row_id: RowInRun(
            each.pk,
            each.digest,
            cells[each.pk],
            mapping.apply(run_evaluator.column_mapping, cells[each.pk]) if run_evaluator else cells[each.pk],
            worst.get(each.row_id),
            passes[each.row_id],
        )
        for each in versions
    }
