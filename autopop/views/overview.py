"""A team's overview."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from autopop.analysis import trends
from autopop.analysis.summaries import summaries
from autopop.models import EvaluationConfig, Role
from autopop.monitoring import checklist
from autopop.monitoring.activity import PERIODS, Activity, EvaluatorScores, activity
from autopop.tables.evaluation import RecentLabelTable, RecentScoreTable
from autopop.tables.runs import RunTable, listed_runs
from autopop.templatetags.alerts import SUBJECTS
from autopop.views.access import TeamRequest, team_view
from autopop.views.charts import Chart, ChartPoint, label_chart, reader_time_zone

LISTED_ITEMS = 5
LABEL_CHARTS = 3
CHART_TITLES = {"messages": "Messages", "rows_added": "Rows added", "rows_scored": "Rows scored"}


@team_view(Role.VIEWER)
def detail(request: TeamRequest) -> HttpResponse:
    team, zone = request.team, reader_time_zone(request)
    period = next((each for each in PERIODS if each == request.GET.get("period")), None) or "week"
    recent = activity(team, period=period, evaluations=request.access.evaluations, zone=zone)
    # A team that scores uploaded rows has started too, with no source or rule.
    has_started = request.access.evaluations and checklist.has_scores(team)
    steps = [] if has_started else checklist.steps(team, flags_on=request.access.flags)
    alerts = team.alerts.filter(resolved_at=None).select_related(*SUBJECTS).order_by("-pk")
    context: dict[str, Any] = {
        "period": period,
        "zone": zone,
        "recent": recent,
        "charts": _charts(recent),
        "steps": steps,
        "next_step": next((step for step in steps if not step.is_done), None),
        "alerts": alerts[:LISTED_ITEMS],
        "sources": team.sources.order_by("-session_count", "name")[:LISTED_ITEMS],
    }
    if request.access.evaluations:
        configs = EvaluationConfig.objects.filter(dataset__team=team).select_related("dataset__team")
        shown = list(configs.order_by("-dataset__row_count", "pk")[:LISTED_ITEMS])
        context |= {
            "datasets": team.datasets.order_by("-row_count", "name")[:LISTED_ITEMS],
            "scores": list(zip(shown, summaries(shown).values(), strict=True)),
            "rates": RecentScoreTable(recent.pass_rates[:LISTED_ITEMS], kind="rate", period=period),
            "means": RecentScoreTable(recent.means[:LISTED_ITEMS], kind="mean", period=period),
            "labelled": [
                (_label_chart(recent, each), RecentLabelTable(each, edges=recent.edges, period=period))
                for each in recent.labelled[:LABEL_CHARTS]
            ],
            "table": RunTable(listed_runs(team.runs.order_by("-id"))[:LISTED_ITEMS]),
        }
    return render(request, "overview/detail.html", context)


def _label_chart(recent: Activity, scores: EvaluatorScores) -> Chart:
    config, series = scores.use.config, {each.total.label: each.steps for each in scores.labels}
    chart = label_chart(config, scores.use.evaluator, series, periods=pairwise(recent.edges), by=recent.by)
    return replace(chart, title=f"{chart.title} in {config.dataset}/{config}")


def _charts(recent: Activity) -> dict[str, Chart]:
    def chart(title: str, series: dict[str, Any], **style: Any) -> Chart:
        points = [
            ChartPoint(time, values) for time, *values in zip(recent.starts, *series.values(), strict=True)
        ]
        name = title.lower().replace(" ", "-")
        return Chart(f"chart-{name}", title, list(series), points, trends.STEPS[recent.by], **style)

    charts = {
        name: chart(title, {title: recent.series[name]})
        for name, title in CHART_TITLES.items()
        if name in recent.series
    }
    if rates := {
        f"{rate.use.evaluator} in {rate.use.config.dataset}/{rate.use.config}": [
            s.pass_rate for s in rate.steps
        ]
        for rate in recent.pass_rates[:LISTED_ITEMS]
    }:
        charts["rates"] = chart("Pass rates", rates, kind="lines", is_percent=True)
    return charts
