"""Run history, and what can be done to a run."""

from collections.abc import Callable, Sequence
from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from autopop.models import EvaluationConfig, EvaluationRun, Role
from autopop.runs import queueing
from autopop.tables.evaluation import RunFilter, RunTable, listed_runs
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import paged_table
from autopop.views.datasets import find_dataset

MOST_FAILING = 10


def history(
    request: TeamRequest,
    runs: QuerySet[EvaluationRun],
    configs: QuerySet[EvaluationConfig],
    *,
    without: Sequence[str] = (),
) -> dict[str, Any]:
    """The context of runs/history.html. `without` names the columns that the page makes obvious."""
    run_filter = RunFilter(request.GET, runs, team=request.team, without=without)
    matching = listed_runs(run_filter.qs if run_filter.is_valid() else runs.none())
    failing = configs.filter(consecutive_failure_count__gt=0).select_related("dataset__team")
    return {
        "filter": run_filter,
        **paged_table(request, RunTable, matching, exclude=without),
        "failing": failing.order_by("-consecutive_failure_count", "pk")[:MOST_FAILING],
    }


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest) -> HttpResponse:
    configs = EvaluationConfig.objects.filter(dataset__team=request.team)
    return render(request, "runs/index.html", history(request, request.team.runs.all(), configs))


@team_view(Role.VIEWER, flag=EVALUATIONS)
def of_dataset(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    context = history(request, found.runs.all(), found.configs.all(), without=("dataset",))
    return render(request, "runs/of_dataset.html", {"dataset": found, **context})


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def cancel(request: TeamRequest, run: int) -> HttpResponse:
    return _act(request, run, queueing.cancel)


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def retry(request: TeamRequest, run: int) -> HttpResponse:
    return _act(request, run, lambda found: queueing.retry(found, by=request.user))


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def rescore(request: TeamRequest, run: int) -> HttpResponse:
    fresh = "fresh" in request.POST
    return _act(request, run, lambda found: queueing.rescore(found, fresh=fresh, by=request.user))


def _act(request: TeamRequest, run: int, action: Callable[[EvaluationRun], EvaluationRun]) -> HttpResponse:
    """Go to the run that the action gives, or back with the reason why there is none."""
    found = get_object_or_404(request.team.runs, pk=run)
    try:
        return redirect(action(found))
    except ValidationError as error:
        messages.error(request, " ".join(error.messages))
        return redirect(found)
