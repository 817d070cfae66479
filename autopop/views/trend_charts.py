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
    tallies, rows = trend.evaluators[evaluator], config.dataset.get_absolute_url()

    def chart(name: str, outcome: str, values: Sequence[float | None], **style: Any) -> Chart:
        points = []
        for (since, until), value, tally in zip(trend.periods, values, tallies, strict=True):
            url = ""
            if tally.errors if outcome == "error" else tally.scored:
                query = {"config": config.name, "evaluator": evaluator.name, "outcome": outcome}
                period = {"since": f"{since:%Y-%m-%dT%H:%M}", "until": f"{until:%Y-%m-%dT%H:%M}"}
                url = f"{rows}?{urlencode(query | period)}"
            points.append(Point(since, [value], url))
        title = f"{evaluator}: {name.lower()}"
        return Chart(f"{outcome}-{evaluator.pk}", title, [name], points, trends.STEPS[trend.by], **style)

    charts = []
    if any(tally.pass_rate is not None for tally in tallies):
        rates = [tally.pass_rate for tally in tallies]
        charts.append(chart("Pass rate", "scored", rates, kind="lines", is_percent=True))
    elif any(tally.score_count for tally in tallies):
        charts.append(chart("Mean score", "scored", [tally.mean for tally in tallies], kind="lines"))
    elif any(tally.scored for tally in tallies):
        charts.append(chart("Rows labelled", "scored", [tally.scored for tally in tallies]))
    if any(tally.errors for tally in tallies):
        charts.append(chart("Errors", "error", [tally.errors for tally in tallies]))
    return charts
