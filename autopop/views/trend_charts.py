"""The charts on a config's page."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, tzinfo
from typing import Any
from urllib.parse import urlencode

from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpRequest

from autopop.analysis import trends
from autopop.filters.values import TimeField
from autopop.models import EvaluationConfig, Evaluator
from autopop.views.charts import Chart, Point


def over_time(request: HttpRequest, config: EvaluationConfig) -> dict[str, Any]:
    """The context of runs/trend.html."""
    try:
        until = TimeField(day_means_its_end=False).to_python(request.GET.get("until"))
    except ValidationError as error:
        raise BadRequest(*error.messages) from None
    by = next((unit for unit in trends.STEPS if unit == request.GET.get("by")), None)
    zone = readers_zone(request)
    trend = trends.trend(config, by=by, zone=zone, until=until)
    charts = [chart for evaluator in trend.evaluators for chart in _charts(config, evaluator, trend)]
    return {"trend": trend, "zone": zone, "charts": charts}


def readers_zone(request: HttpRequest) -> tzinfo:
    """runs.js sets the cookie."""
    with suppress(ValidationError):
        return trends.zone_named(request.COOKIES.get("zone", "UTC"))
    return UTC


def _charts(config: EvaluationConfig, evaluator: Evaluator, trend: trends.Trend) -> list[Chart]:
    """Its pass rate, or failing that its mean or its count, and beside that any errors."""
    rollups, rows = trend.evaluators[evaluator], config.dataset.get_absolute_url()

    def chart(name: str, outcome: str, values: Sequence[float | None], **style: Any) -> Chart:
        points = []
        for (since, until), value, rollup in zip(trend.periods, values, rollups, strict=True):
            url = ""
            if rollup.errors if outcome == "error" else rollup.scored:
                query = {"config": config.name, "evaluator": evaluator.name, "outcome": outcome}
                period = {"since": f"{since:%Y-%m-%dT%H:%M}", "until": f"{until:%Y-%m-%dT%H:%M}"}
                url = f"{rows}?{urlencode(query | period)}"
            points.append(Point(since, [value], url))
        title = f"{evaluator}: {name.lower()}"
        return Chart(f"{outcome}-{evaluator.pk}", title, [name], points, trends.STEPS[trend.by], **style)

    charts = []
    if any(rollup.pass_rate is not None for rollup in rollups):
        rates = [rollup.pass_rate for rollup in rollups]
        charts.append(chart("Pass rate", "scored", rates, kind="lines", is_percent=True))
    elif any(rollup.score_count for rollup in rollups):
        charts.append(chart("Mean score", "scored", [rollup.mean for rollup in rollups], kind="lines"))
    elif any(rollup.scored for rollup in rollups):
        charts.append(chart("Rows labelled", "scored", [rollup.scored for rollup in rollups]))
    if any(rollup.errors for rollup in rollups):
        charts.append(chart("Errors", "error", [rollup.errors for rollup in rollups]))
    return charts
