"""Finds the open alerts that a page shows as banners, and describes score monitors."""

from django import template
from django.db.models import Model, Q, QuerySet

from autopop.alerts.drop_detection import MIN_BASELINE_ROWS
from autopop.alerts.score_drops import alerts_on_rise, threshold_problem
from autopop.db import prepared
from autopop.models import (
    Alert,
    AlertKind,
    Dataset,
    EvaluationConfig,
    Provider,
    Rule,
    ScoreMonitor,
    Source,
    Team,
)

register = template.Library()
register.filter(alerts_on_rise)
register.filter(threshold_problem)

BANNERS = 3
_OPEN_ALERTS = "SELECT count(*) FROM autopop_alert WHERE team_id = %s AND resolved_at IS NULL"
_CONFIG_THAT_WAITS = "provider__outages__version__evaluator__uses__config"
# The lookups from an alert to each model whose pages show it. For a team, that page is its run history.
ALERT_PATHS: dict[type[Model], list[str]] = {
    Rule: ["rule"],
    Source: ["source"],
    Provider: ["provider"],
    EvaluationConfig: ["config", _CONFIG_THAT_WAITS],
    Dataset: ["rule__dataset", "config__dataset", f"{_CONFIG_THAT_WAITS}__dataset"],
    Team: ["config__dataset__team", "provider__team"],
}
SUBJECTS = (
    "team",
    "rule__dataset__team",
    "config__dataset__team",
    "provider__team",
    "source__team",
    "evaluator",
)
# These alerts have no single subject, so they show on every page whose work they hold up.
TEAM_WIDE = [AlertKind.BUDGET_SPENT, AlertKind.WORK_OVERDUE]


@register.filter
def open_alerts(subject: Model) -> QuerySet[Alert]:
    is_about = Q(*((path, subject) for path in ALERT_PATHS[type(subject)]), _connector=Q.OR)
    if isinstance(subject, Team | Dataset | EvaluationConfig):
        owner = subject.dataset if isinstance(subject, EvaluationConfig) else subject
        is_about |= Q(kind__in=TEAM_WIDE, team=owner.pk if isinstance(owner, Team) else owner.team_id)
    # In two steps, because there is seldom an alert, and planning all the joins at once takes 10 ms.
    ids = list(Alert.objects.filter(is_about, resolved_at=None).values_list("pk", flat=True))
    return Alert.objects.filter(pk__in=ids).select_related(*SUBJECTS).order_by("-pk")[:BANNERS]


@register.filter
def open_alert_count(team: Team) -> int:
    [(count,)] = prepared.rows(_OPEN_ALERTS, team.pk)
    return int(count)


@register.filter
def rows_needed(monitor: ScoreMonitor) -> int:
    """The fewest rows in which a monitor can tell a drop from chance: a baseline and a sample."""
    return MIN_BASELINE_ROWS + monitor.min_rows
