"""The data that components/chart.html draws, and the charts of a config's scores over time."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.template.defaultfilters import floatformat, truncatechars
from django.utils.html import format_html, format_html_join

from autopop.analysis import trends
from autopop.filters.values import TimeField
from autopop.models import EvaluationConfig, Evaluator
from autopop.templatetags.labels import LinkedShare, between, rows_url
from autopop.templatetags.ui import amount, label_text, percent, when
from autopop.views.common import invalid_as_bad_request


class ChartPoint(NamedTuple):
    time: datetime  # when its step begins
    values: Sequence[float | None]  # one for each series; None leaves a gap
    url: str = ""
    value_urls: Sequence[str] = ()  # one for each series, if each value has rows of its own


@dataclass(frozen=True)
class Chart:
    id: str  # unique in the page
    title: str
    series: Sequence[str]
    points: Sequence[ChartPoint]  # oldest first
    step: timedelta
    kind: Literal["bars", "lines"] = "bars"
    is_percent: bool = False  # values are then shares, from 0 to 1
    is_money: bool = False  # values may then be far below 1
    fits_values: bool = False  # a percent axis then ends near the highest value, and not at 100%

    @property
    def listed(self) -> list[ChartPoint]:
        """The points for the chart's table, newest first. Counts of zero are left out, but not rates."""
        blank = {None} if self.is_percent else {None, 0}
        return [point for point in reversed(self.points) if set(point.values) - blank]

    @property
    def table_rows(self) -> str:
        """A page can have hundreds of rows, and a template takes several times as long to write them."""
        rows = ((_linked(when(point.time), point.url), self._cells(point)) for point in self.listed)
        return format_html_join("\n", "<tr><td>{}</td>{}</tr>", rows)

    def _cells(self, point: ChartPoint) -> str:
        as_text = percent if self.is_percent else amount if self.is_money else _number
        cells = ([_linked(as_text(value), url)] for value, url in zip_longest(point.values, point.value_urls))
        return format_html_join("", '<td class="number">{}</td>', cells)

    @property
    def data(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "isPercent": self.is_percent,
            "isMoney": self.is_money,
            "fitsValues": self.fits_values,
            "step": self.step.total_seconds(),
            "series": list(self.series),
            "points": [[point.time.timestamp(), *point.values] for point in self.points],
            "urls": [point.url for point in self.points],
        }


def _linked(text: str, url: str | None) -> str:
    return format_html('<a href="{}">{}</a>', url, text) if url else text


def _number(value: float | None) -> str:
    return floatformat(value, "-2g") or "—"


def trend_context(
    request: HttpRequest, config: EvaluationConfig, *, labels_of: Evaluator | None = None
) -> dict[str, Any]:
    """The context of configs/trend.html. With `labels_of`, it charts only that evaluator's labels."""
    by = next((unit for unit in trends.STEPS if unit == request.GET.get("by")), None)
    zone = reader_time_zone(request)
    label = request.GET.get("label", "") if labels_of else ""
    with invalid_as_bad_request():
        until = TimeField(day_means_its_end=False).to_python(request.GET.get("until"))
        trend = trends.trend(config, by=by, zone=zone, until=until, label=label, only=labels_of)
    charts = []
    for evaluator in trend.evaluators:
        if not labels_of:
            charts += _charts(config, evaluator, trend)
        if series := trend.labels[evaluator]:
            charts.append(label_chart(config, evaluator, series, periods=trend.periods, by=trend.by))
    return {"trend": trend, "zone": zone, "charts": charts}


def reader_time_zone(request: HttpRequest) -> tzinfo:
    """The zone in the cookie that the page's script sets, or else UTC."""
    with suppress(ValidationError):
        return trends.zone_named(request.COOKIES.get("zone", "UTC"))
    return UTC


def label_chart(
    config: EvaluationConfig,
    evaluator: Evaluator,
    series: trends.LabelSeries,
    *,
    periods: Iterable[tuple[datetime, datetime]],
    by: trends.Granularity,
) -> Chart:
    points, rows = [], rows_url(config, evaluator)
    for (since, until), *shares in zip(periods, *series.values(), strict=True):
        scored = between(f"{rows}&outcome=scored", since, until)
        urls = [LinkedShare.under(scored, each).url if each.count else "" for each in shares]
        url = urls[0] if len(urls) == 1 else "" if shares[0].share is None else scored
        points.append(ChartPoint(since, [each.share for each in shares], url, urls))
    names = [truncatechars(label_text(label), 40) for label in series]
    subject = "label shares" if len(names) < trends.MAX_LINES else "commonest labels"
    name, title = f"labels-{config.pk}-{evaluator.pk}", f"{evaluator}: {subject}"
    return Chart(
        name, title, names, points, trends.STEPS[by], kind="lines", is_percent=True, fits_values=True
    )


def _charts(config: EvaluationConfig, evaluator: Evaluator, trend: trends.Trend) -> list[Chart]:
    """A chart of the evaluator's pass rate or mean score, and one of its errors if any."""
    rollups, rows = trend.evaluators[evaluator], rows_url(config, evaluator)

    def chart(name: str, outcome: str, values: Sequence[float | None], **style: Any) -> Chart:
        points = []
        for (since, until), value, rollup in zip(trend.periods, values, rollups, strict=True):
            has_rows = rollup.errors if outcome == "error" else rollup.scored
            url = between(f"{rows}&outcome={outcome}", since, until)
            points.append(ChartPoint(since, [value], url if has_rows else ""))
        title = f"{evaluator}: {name.lower()}"
        return Chart(f"{outcome}-{evaluator.pk}", title, [name], points, trends.STEPS[trend.by], **style)

    charts = []
    if any(rollup.pass_rate is not None for rollup in rollups):
        rates = [rollup.pass_rate for rollup in rollups]
        charts.append(chart("Pass rate", "scored", rates, kind="lines", is_percent=True))
    elif any(rollup.score_count for rollup in rollups):
        charts.append(chart("Mean score", "scored", [rollup.mean for rollup in rollups], kind="lines"))
    if any(rollup.errors for rollup in rollups):
        charts.append(chart("Errors", "error", [rollup.errors for rollup in rollups]))
    return charts
