from functools import cached_property
from urllib.parse import urlencode

from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.urls import reverse

from autopop.models.calls import Provider
from autopop.models.evaluation import EvaluationConfig, Evaluator
from autopop.models.rules import Rule
from autopop.models.teams import Team
from autopop.models.traffic import Source


class AlertKind(models.TextChoices):
    RULE_DISABLED = "rule_disabled", "Rule disabled"
    CONFIG_FAILING = "config_failing", "Runs failing"
    PROVIDER_DOWN = "provider_down", "Provider down"
    BUDGET_SPENT = "budget_spent", "Budget spent"
    SOURCE_SILENT = "source_silent", "Source silent"
    WORK_OVERDUE = "work_overdue", "Work overdue"
    SCORE_DROP = "score_drop", "Score drop"


class AlertState(models.TextChoices):
    OPEN = "open"
    RESOLVED = "resolved"
    CLOSED = "closed"


class Alert(models.Model):
    """One incident. It is resolved when its cause ends, and closed when it ends for any other reason."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="alerts")
    kind = models.CharField(max_length=30, choices=AlertKind)
    subject = models.CharField(max_length=100, help_text="What it is about, such as rule/7.")
    message = models.TextField(help_text="Never conversation text, which erasure would not find here.")
    rule = models.ForeignKey(Rule, models.SET_NULL, null=True, blank=True, related_name="alerts")
    config = models.ForeignKey(
        EvaluationConfig, models.SET_NULL, null=True, blank=True, related_name="alerts"
    )
    provider = models.ForeignKey(Provider, models.SET_NULL, null=True, blank=True, related_name="alerts")
    source = models.ForeignKey(Source, models.SET_NULL, null=True, blank=True, related_name="alerts")
    evaluator = models.ForeignKey(Evaluator, models.SET_NULL, null=True, blank=True, related_name="+")
    row_search = models.JSONField(default=dict, blank=True, help_text="Finds the config's rows that show it.")
    opened_at = models.DateTimeField()
    resolved_at = models.DateTimeField(null=True, blank=True, db_index=True, help_text="When it ended.")
    is_closed = models.BooleanField(default=False, db_default=False, help_text="Its cause had not ended.")
    resolution = models.TextField(blank=True, db_default="", help_text="How or why it ended.")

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
            or self.source
            or (self.config if self.config and not self.config.deleted_at else None)
        )
        page = "providers" if self.kind == AlertKind.BUDGET_SPENT else "alerts"
        return about.get_absolute_url() if about else reverse(page, args=[self.team.name])

    @property
    def state(self) -> AlertState:
        if self.resolved_at is None:
            return AlertState.OPEN
        return AlertState.CLOSED if self.is_closed else AlertState.RESOLVED

    @cached_property
    def rows_url(self) -> str:
        if not self.row_search or not self.config:
            return ""
        # A search can name only a config that has evaluators, and only those evaluators.
        if not self.config.evaluators.filter(Q(evaluator=self.evaluator) if self.evaluator else Q()).exists():
            return ""
        search = {"config": self.config.name, **self.row_search}
        if self.evaluator:
            search["evaluator"] = self.evaluator.name
        if self.resolved_at and "since" in search:
            search["until"] = f"{self.resolved_at:%Y-%m-%dT%H:%M:%S}"
        return f"{self.config.dataset.get_absolute_url()}?{urlencode(search)}"

    @property
    def review_url(self) -> str:
        if self.kind != AlertKind.SCORE_DROP or not (self.rows_url and self.config and self.evaluator):
            return ""
        names = [self.team.name, self.config.dataset.name, self.config.name, self.evaluator.name]
        return f"{reverse('review', args=names)}?{self.rows_url.partition('?')[2]}"


class MonitorMode(models.TextChoices):
    BASELINE = "baseline", "A worsening that chance cannot explain"
    THRESHOLD = "threshold", "Worse than a fixed threshold"
    OFF = "off", "Off"


class ScoreMonitor(models.Model):
    """When an evaluator's scores in a config raise an alert, and what the last look at them found."""

    config = models.ForeignKey(EvaluationConfig, models.CASCADE, related_name="watches", db_index=False)
    evaluator = models.ForeignKey(Evaluator, models.CASCADE, related_name="+")
    mode = models.CharField(max_length=10, choices=MonitorMode, default=MonitorMode.BASELINE)
    threshold = models.FloatField(null=True, blank=True)
    min_rows = models.PositiveIntegerField(
        default=30, validators=[MinValueValidator(10), MaxValueValidator(10_000)]
    )

    seen_run = models.BigIntegerField(
        default=0, help_text="The newest run, if all had ended at the last look."
    )
    basis = models.JSONField(default=dict, blank=True, help_text="What scored rows at the last look.")
    basis_since = models.DateTimeField(null=True, blank=True, help_text="Earlier rows had another.")
    baseline = models.FloatField(null=True, blank=True, help_text="What the latest fall was from.")
    fell_at = models.DateTimeField(null=True, blank=True, help_text="The time of that fall's first row.")
    low_at = models.DateTimeField(null=True, blank=True, help_text="The last look before it was over.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["config", "evaluator"], name="watch_once")]

    def __str__(self) -> str:
        return f"the score alert of {self.evaluator} in {self.config}"

    def get_absolute_url(self) -> str:
        return self.config.get_absolute_url()

    @property
    def lower_is_better(self) -> bool:
        """Of the evaluator's scores. A pass rate is always better when it is higher."""
        use = self.config.evaluators.filter(evaluator=self.evaluator_id).first()
        return self.evaluator.is_better_when_lower(self.evaluator.version, use.column_mapping if use else {})


class TrafficBaseline(models.Model):
    """When a source's traffic has arrived, whatever times its conversations claim."""

    source = models.OneToOneField(Source, models.CASCADE, related_name="traffic_baseline")
    hours = ArrayField(models.IntegerField(), default=list, help_text="Since 1970, in order.")
    noted_hour = models.DateTimeField(null=True, blank=True, help_text="The last of them.")
    judged_hour = models.IntegerField(default=0, help_text="When its silence was last judged.")

    def __str__(self) -> str:
        return f"Traffic baseline of source {self.source_id}"


class Backlog(models.Model):
    """A team's work that was due at the last sweep, with nothing to hold it back."""

    team = models.OneToOneField(Team, models.CASCADE, related_name="backlog")
    first_seen = models.JSONField(default=dict, help_text="In Unix time, by each piece and its position.")

    def __str__(self) -> str:
        return f"Backlog of team {self.team_id}"
