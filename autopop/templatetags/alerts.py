from django import template
from django.db.models import Count, Model, QuerySet

from autopop.models import Alert, Dataset, Rule, Team

register = template.Library()

BANNERS = 3
# How an alert leads to each kind of thing whose pages show it.
PATHS: dict[type[Model], str] = {Rule: "rule", Dataset: "rule__dataset"}


@register.filter
def open_alerts(thing: Model) -> QuerySet[Alert]:
    alerts = Alert.objects.filter(resolved_at=None, **{PATHS[type(thing)]: thing})
    return alerts.select_related("team", "rule__dataset__team").order_by("-pk")[:BANNERS]


@register.filter
def open_alert_count(team: Team) -> int:
    count: int = team.alerts.filter(resolved_at=None).aggregate(count=Count("pk"))["count"]
    return count
