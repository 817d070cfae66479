from django.db import models
from django.db.models import Q
from django.urls import reverse

from autopop.models.rules import Rule
from autopop.models.teams import Team


class AlertKind(models.TextChoices):
    RULE_DISABLED = "rule_disabled", "Rule disabled"


class Alert(models.Model):
    """One incident, from when its cause begins until it ends."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="alerts")
    kind = models.CharField(max_length=30, choices=AlertKind)
    subject = models.CharField(max_length=100, help_text="What it is about, such as rule/7.")
    message = models.TextField()
    rule = models.ForeignKey(Rule, models.SET_NULL, null=True, blank=True, related_name="alerts")
    opened_at = models.DateTimeField()
    resolved_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["team", "kind", "subject"], condition=Q(resolved_at__isnull=True), name="alert_once"
            )
        ]

    def __str__(self) -> str:
        return self.message

    def get_absolute_url(self) -> str:
        return self.rule.get_absolute_url() if self.rule else reverse("alerts", args=[self.team.name])
