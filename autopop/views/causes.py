"""The answer that a config's page opens on: why an evaluator got worse, or where its failures gather."""

from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.core.exceptions import ValidationError
from django.http import HttpRequest

from autopop.analysis import causes, summaries
from autopop.analysis.reports import ReportState
from autopop.db import clock
from autopop.filters.values import TimeField
from autopop.models import AlertKind, EvaluationConfig, Evaluator
from autopop.monitoring.alert_causes import start_of


class CauseLine(NamedTuple):
    cause: causes.Cause
    sentence: str
    history: str
    same: list[str]
    rows_url: str
    failed_url: str


class Lead(NamedTuple):
    evaluator: Evaluator
    evaluators: list[Evaluator]
    start: causes.Start | None
    problem: str
    report: ReportState[causes.Causes]
    lines: list[CauseLine]

    @property
    def levels(self) -> dict[str, Any]:
        found = self.report.figures
        return {"now": found.format(found.level), "before": found.format(found.level_before)} if found else {}

    @property
    def since(self) -> str:
        return self.start.search["since"] if self.start else ""


def lead_of(request: HttpRequest, config: EvaluationConfig, summary: summaries.Summary) -> Lead | None:
    """Unless the address chooses, it is about the newest open score alert, or else about all rows."""
    totals = summary.evaluators
    evaluators = [each for each, its in totals.items() if its.pass_rate is not None or its.mean is not None]
    if not evaluators:
        return None
    open_alerts = config.alerts.filter(
        kind=AlertKind.SCORE_DROP, resolved_at=None, row_search__has_key="since"
    )
    alerts = {alert.evaluator_id: alert for alert in open_alerts.order_by("-pk")}
    named = [each for each in evaluators if each.name == request.GET.get("of")]
    alerting = [each for pk in alerts for each in evaluators if each.pk == pk]
    failing = [each for each in evaluators if totals[each].failed]
    evaluator = (named or alerting or failing or evaluators)[0]
    start, problem = start_of(alerts[evaluator.pk]) if evaluator.pk in alerts else None, ""
    if "since" in request.GET:
        try:
            start = _start_in(request)
        except ValidationError as error:
            start, problem = None, error.messages[0]
    report = causes.query(config, evaluator, start).read()
    lines = []
    for cause in report.figures.causes if report.figures else []:
        assert report.figures
        url = config.dataset.get_absolute_url()
        search = causes.search(config, evaluator, cause, report.figures.first or start)
        line = CauseLine(
            cause,
            report.figures.sentence(cause, causes.name_of(cause.by, cause.group)),
            report.figures.history(cause),
            [causes.name_of(*each) for each in cause.same],
            rows_url=f"{url}?{urlencode(search)}",
            failed_url=f"{url}?{urlencode(search | {'outcome': 'failed'})}"
            if report.figures.is_pass_rate
            else "",
        )
        lines.append(line)
    return Lead(evaluator, evaluators, start, problem, report, lines)


def _start_in(request: HttpRequest) -> causes.Start | None:
    since = TimeField(day_means_its_end=False).to_python(request.GET["since"])
    row = request.GET.get("from_row", "")
    return (
        causes.Start(clock.in_utc(since), int(row) if row.isdecimal() and len(row) < 19 else 0)
        if since
        else None
    )
