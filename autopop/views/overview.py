"""A team's overview."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from autopop.models import EvaluationConfig, Role, Rule
from autopop.runs import overview
from autopop.tables import RunTable, listed_runs
from autopop.views.access import TeamRequest, team_view

AT_A_GLANCE = 5


@team_view(Role.VIEWER)
def detail(request: TeamRequest) -> HttpResponse:
    team = request.team
    context: dict[str, Any] = {"sources": team.sources.order_by("-session_count", "name")[:AT_A_GLANCE]}
    if request.access.evaluations:
        configs = EvaluationConfig.objects.filter(dataset__team=team).select_related("dataset__team")
        context |= {
            "datasets": overview.with_automation(team.datasets.order_by("-row_count", "name"))[:AT_A_GLANCE],
            "has_rules": Rule.objects.filter(dataset__team=team).exists(),
            "scores": overview.totals(list(configs.order_by("-dataset__row_count", "pk")[:AT_A_GLANCE])),
            "table": RunTable(list(listed_runs(team.runs.order_by("-id"))[:AT_A_GLANCE])),
        }
    return render(request, "teams/home.html", context)
