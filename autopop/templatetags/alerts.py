from django import template
from django.db.models import Count, Model, Q, QuerySet

from autopop.models import Alert, Dataset, EvaluationConfig, Provider, Rule, Team

register = template.Library()

BANNERS = 3
_CONFIG_THAT_WAITS = "provider__outages__version__evaluator__uses__config"
# How an alert leads to each kind of thing whose pages show it. A team's page here is its run history.
PATHS: dict[type[Model], list[str]] = {
    Rule: ["rule"],
    Provider: ["provider"],
    EvaluationConfig: ["config", _CONFIG_THAT_WAITS],
    Dataset: ["rule__dataset", "config__dataset", f"{_CONFIG_THAT_WAITS}__dataset"],
    Team: ["config__dataset__team", "provider__team"],
}
SUBJECTS = ("team", "rule__dataset__team", "config__dataset__team", "provider__team")


@register.filter
def open_alerts(thing: Model) -> QuerySet[Alert]:
    is_about = Q(*((path, thing) for path in PATHS[type(thing)]), _connector=Q.OR)
    alerts = Alert.objects.filter(pk__in=Alert.objects.filter(is_about, resolved_at=None))
    return alerts.select_related(*SUBJECTS).order_by("-pk")[:BANNERS]


@register.filter
def open_alert_count(team: Team) -> int:
    count: int = team.alerts.filter(resolved_at=None).aggregate(count=Count("pk"))["count"]
    return count
