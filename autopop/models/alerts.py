from django.db import models
from django.db.models import Q
from django.urls import reverse

from autopop.models.calls import Provider
from autopop.models.evaluation import EvaluationConfig
from autopop.models.rules import Rule
from autopop.models.teams import Team


class AlertKind(models.TextChoices):
    RULE_DISABLED = "rule_disabled", "Rule disabled"
    CONFIG_FAILING = "config_failing", "Runs failing"
    PROVIDER_DOWN = "provider_down", "Provider down"


class Alert(models.Model):
    """One incident, from when its cause begins until it ends."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="alerts")
    kind = models.CharField(max_length=30, choices=AlertKind)
    subject = models.CharField(max_length=100, help_text="What it is about, such as rule/7.")
    message = models.TextField()
    rule = models.ForeignKey(Rule, models.SET_NULL, null=True, blank=True, related_name="alerts")
    config = models.ForeignKey(
        EvaluationConfig, models.SET_NULL, null=True, blank=True, related_name="alerts"
    )
    provider = models.ForeignKey(Provider, models.SET_NULL, null=True, blank=True, related_name="alerts")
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
        about = (
            self.rule
            or self.provider
            or (self.config if self.config and not self.config.deleted_at else None)
        )
        return about.get_absolute_url() if about else reverse("alerts", args=[self.team.name])
