"""A source's Usage tab: its turns, tokens, cost and latency, by time, model or metadata."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any, NamedTuple

from django.conf import settings
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpResponse
from django.shortcuts import render

from autopop.analysis import usage
from autopop.analysis.usage import UsageGroup
from autopop.datasets.facets import LONGEST_VALUE
from autopop.db import clock
from autopop.filters import Condition
from autopop.filters.suggestions import Suggestions
from autopop.models import Mode, Role, Source
from autopop.tables.sources import UsageTable
from autopop.views.access import TeamRequest, team_view
from autopop.views.charts import Chart, ChartPoint, reader_time_zone
from autopop.views.common import invalid_as_bad_request
from autopop.views.sessions import SessionSearch
from autopop.views.sources import find_source

RANGES = {"7": "Last 7 days", "30": "Last 30 days", "90": "Last 90 days", "all": "All time"}
STEPS = {"day": timedelta(days=1), "week": timedelta(weeks=1)}
MAX_GROUPS, MAX_BARS, MAX_POINTS = 100, 10, 400


class GroupWithSessions(NamedTuple):
    group: UsageGroup
    url: str


class BarChart(NamedTuple):
    title: str
    values: list[tuple[str | None, float | None]]
    is_money: bool = False

    @property
    def most(self) -> float:
        return max(value or 0 for _, value in self.values) or 1


@dataclass(frozen=True)
class UsageGrouping:
    source: Source
    by: str
    zone: tzinfo

    def midnight(self, day: date) -> datetime:
        return datetime.combine(day, time.min, self.zone).astimezone(UTC)

    def sessions_url(self, key: str | None) -> str:
        """The address of a search for the group's sessions, or "" if no filter can select them."""
        if key and self.by in STEPS:
            day = date.fromisoformat(key)
            edges = {"gte": self.midnight(day), "lt": self.midnight(day + STEPS[self.by])}
            period = [Condition("started_at", name, f"{at:%Y-%m-%dT%H:%M}") for name, at in edges.items()]
            return self.source.get_absolute_url() + SessionSearch(period, Mode.SESSION).suffix
        # Lists, objects and long values are named by text that a filter would not match.
        if key and (key.startswith(("[", "{")) or len(key) >= LONGEST_VALUE):
            return ""
        field, _, path = self.by.partition(".")
        condition = Condition(field, "eq", key, path) if key else Condition(field, "exists", "false", path)
        return self.source.get_absolute_url() + SessionSearch([condition], Mode.MESSAGE).suffix


@team_view(Role.VIEWER)
def index(request: TeamRequest, source: str) -> HttpResponse:
    found = find_source(request, source)
    by, days = request.GET.get("by", "day"), request.GET.get("days", "30")
    if days not in RANGES:
        raise BadRequest(f"The address's days must be one of: {', '.join(RANGES)}.")
    grouping = UsageGrouping(found, by, _zone(request))
    today = clock.now().astimezone(grouping.zone).date()
    first = None if days == "all" else today - timedelta(days=int(days) - 1)
    since = grouping.midnight(first) if first else None
    with invalid_as_bad_request():
        report = usage.query(found, by=by, zone=str(grouping.zone), since=since, limit=MAX_GROUPS).read()
    groups = report.figures.items if report.figures else []
    chosen_key = [by.removeprefix(usage.METADATA)] if by.startswith(usage.METADATA) else []
    context: dict[str, Any] = {
        "source": found,
        "by": by,
        "key": "".join(chosen_key),
        "keys": sorted({*Suggestions(found).metadata_keys(), *chosen_key}),
        "days": days,
        "ranges": RANGES,
        "zone": grouping.zone,
        "is_by_time": by in STEPS,
        "report": report,
        "lines": [GroupWithSessions(group, grouping.sessions_url(group.key)) for group in groups],
    }
    if groups and by in STEPS:
        context["charts"] = _charts(grouping, _every_period(groups, STEPS[by], first=first, today=today))
        context["lines"].reverse()
    elif groups:
        context["bars"] = _bars(groups[:MAX_BARS])
    title = context["key"] or ("Week of" if by == "week" else by.capitalize())
    # Sorting a list that is cut short would put the wrong group first.
    is_whole = report.figures and not report.figures.groups_left_out
    context["table"] = UsageTable(context["lines"], request if is_whole else None, title=title)
    return render(request, "usage/index.html", context)


def _zone(request: TeamRequest) -> tzinfo:
    zone = reader_time_zone(request)
    try:
        usage.check_zone(str(zone))
    except ValidationError:
        return UTC
    return zone


def _every_period(
    groups: Sequence[UsageGroup], step: timedelta, *, first: date | None, today: date
) -> dict[date, UsageGroup]:
    """A group for each day or week, empty ones included. Dates far from the rest are left out."""
    known = {date.fromisoformat(group.key or ""): group for group in groups}
    last = max((day for day in known if day <= today + step), default=max(known))
    if first and last < today:
        last += (today - last) // step * step
    days = [last - back * step for back in range(MAX_POINTS, -1, -1)]
    start = first or next(day for day in days if day in known)
    return {day: known.get(day, UsageGroup()) for day in days if day + step > start}


def _charts(grouping: UsageGrouping, periods: dict[date, UsageGroup]) -> list[Chart]:
    urls = {day: grouping.sessions_url(group.key) for day, group in periods.items() if group.turns}

    def chart(name: str, title: str, series: dict[str, str], **style: Any) -> Chart:
        points = [
            ChartPoint(grouping.midnight(day), [getattr(group, each) for each in series], urls.get(day, ""))
            for day, group in periods.items()
        ]
        return Chart(f"usage-{name}", title, list(series.values()), points, STEPS[grouping.by], **style)

    charts = [
        chart("turns", "Turns", {"turns": "Turns"}),
        chart("cost", f"Cost ({settings.CURRENCY})", {"cost": "Cost"}, is_money=True),
        chart("latency", "Latency (ms)", {"latency_p50_ms": "Median", "latency_p95_ms": "p95"}, kind="lines"),
        chart("tokens", "Tokens", {"input_tokens": "Input", "output_tokens": "Output"}),
    ]
    return [each for each in charts if each.listed]


def _bars(groups: Sequence[UsageGroup]) -> list[BarChart]:
    titles = {
        "turns": "Turns",
        "cost": f"Cost ({settings.CURRENCY})",
        "latency_p50_ms": "Median latency (ms)",
        "latency_p95_ms": "p95 latency (ms)",
    }
    bars = [
        BarChart(title, [(group.key, getattr(group, name)) for group in groups], is_money=name == "cost")
        for name, title in titles.items()
    ]
    return [each for each in bars if any(value for _, value in each.values)]
