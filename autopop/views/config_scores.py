from typing import Any

from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from autopop.alerts.score_drops import monitors_of
from autopop.analysis import summaries
from autopop.evaluation.evaluators import input_warnings
from autopop.models import EvaluationConfig, Role, RunType, Trigger
from autopop.runs import debounce, queueing
from autopop.tables.teams import MonitorTable
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.breakdowns import broken_down
from autopop.views.configs import find_config, score
from autopop.views.runs import history
from autopop.views.trend_charts import over_time


def has_rows_from_before(config: EvaluationConfig) -> bool:
    """Whether the dataset had rows when the config was made, and nobody has yet asked to score them."""
    first_stored = config.dataset.versions.order_by("number").values_list("created_at", flat=True).first()
    was_asked = config.runs.exclude(trigger=Trigger.AUTO).exclude(type=RunType.PREVIEW).exists()
    return first_stored is not None and first_stored < config.created_at and not was_asked


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    found = find_config(request, dataset, config)
    itself = EvaluationConfig.objects.filter(pk=found.pk)
    summary = summaries.summary(found)
    uses = found.evaluators.select_related("evaluator__current")
    context: dict[str, Any] = {
        "dataset": found.dataset,
        "config": found,
        "summary": summary,
        "outlook": debounce.forecasts([found])[found.pk],
        "stranded_runs": len(queueing.stranded_runs(found)),
        "warnings": [warning for use in uses for warning in input_warnings(use)],
        "offers_past_rows": has_rows_from_before(found),
        "preview_rows": queueing.PREVIEW_ROWS,
        "monitors": MonitorTable(monitors_of(found)),
        **over_time(request, found),
        **broken_down(request, found, [each for each, rollup in summary.evaluators.items() if rollup.done]),
        **history(request, found.runs.all(), itself, without=("dataset", "config")),
    }
    context["table"].anchor = "#runs"
    return render(request, "configs/detail.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def start_run(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    found = find_config(request, dataset, config)
    type = request.POST.get("type", "")
    if type not in RunType.values:
        raise BadRequest(f"A run's type is one of: {', '.join(RunType.values)}.")
    return score(request, found, type)
