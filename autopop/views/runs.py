"""Run history, and a run's results."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db.models import F, QuerySet, prefetch_related_objects
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from autopop.models import EvaluationResult, EvaluationRun, Evaluator, Role, RowVersion, ScopedRow
from autopop.runs import lifecycle
from autopop.tables import RunFilter, RunTable, listed_runs
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import page_of
from autopop.views.datasets import find_dataset
from autopop.views.rows import listed_columns

CELLS_BESIDE_RESULTS = 2


class Outcome(NamedTuple):
    evaluator: Evaluator
    result: EvaluationResult | None
    is_due: bool  # a delta run leaves out what another run has scored


def history(
    request: TeamRequest, runs: QuerySet[EvaluationRun], *, without: Sequence[str] = ()
) -> dict[str, Any]:
    """The context of runs/history.html. `without` names the columns that the page makes obvious."""
    run_filter = RunFilter(request.GET, runs, team=request.team, without=without)
    page = page_of(request, listed_runs(run_filter.qs if run_filter.is_valid() else runs.none()), "-id")
    return {"filter": run_filter, "page": page, "table": RunTable(page.items, exclude=without)}


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest) -> HttpResponse:
    return render(request, "runs/index.html", history(request, request.team.runs.all()))


@team_view(Role.VIEWER, flag=EVALUATIONS)
def of_dataset(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    context = {"dataset": found, **history(request, found.runs.all(), without=("dataset",))}
    return render(request, "runs/of_dataset.html", context)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, run: int) -> HttpResponse:
    found = get_object_or_404(listed_runs(request.team.runs.select_related("started_by")), pk=run)
    evaluators = list(found.evaluators.select_related("version__evaluator"))
    scope = found.scope.annotate(size=F("row_version__size"))
    page = page_of(request, scope, "row_version_id", size=lambda each: each.size)
    prefetch_related_objects(page.items, "row_version")
    context = {
        "run": found,
        "evaluators": evaluators,
        "totals": [(each.version, each) for each in evaluators],
        "page": page,
        "columns": listed_columns(found.dataset)[:CELLS_BESIDE_RESULTS],
        "rows": _outcomes(found, page.items, [each.version.evaluator for each in evaluators]),
    }
    return render(request, "runs/detail.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def cancel(request: TeamRequest, run: int) -> HttpResponse:
    return redirect(lifecycle.cancel(get_object_or_404(request.team.runs, pk=run)))


def _outcomes(
    run: EvaluationRun, scope: Sequence[ScopedRow], evaluators: Sequence[Evaluator]
) -> list[tuple[RowVersion, list[Outcome]]]:
    shown = run.results.filter(row_version_id__among=[row.row_version_id for row in scope])
    results = {(result.row_version_id, result.evaluator_id): result for result in shown}

    def outcome(row: ScopedRow, evaluator: Evaluator) -> Outcome:
        result = results.get((row.row_version_id, evaluator.pk))
        return Outcome(evaluator, result, is_due=evaluator.pk in row.evaluator_ids)

    return [(row.row_version, [outcome(row, evaluator) for evaluator in evaluators]) for row in scope]
