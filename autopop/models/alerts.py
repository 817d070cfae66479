"""Alerts, and the state of the checks that raise them."""

from functools import cached_property
from urllib.parse import urlencode

from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.urls import reverse

from autopop.models.base import LockingQuerySet, RecordModel
from autopop.models.calls import Provider
from autopop.models.evaluation import ConfigEvaluator, EvaluationConfig, Evaluator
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
    message = models.TextField(
        help_text="It never holds conversation text, since erasure does not look here."
    )
    cause = models.TextField(  # noqa: DJ001
        null=True, blank=True, db_default="", help_text="Its likely cause. Null during the search for one."
    )
    rule = models.ForeignKey(Rule, models.SET_NULL, null=True, blank=True, related_name="alerts")
    config = models.ForeignKey(
        EvaluationConfig, models.SET_NULL, null=True, blank=True, related_name="alerts"
    )
    provider = models.ForeignKey(Provider, models.SET_NULL, null=True, blank=True, related_name="alerts")
    source = models.ForeignKey(Source, models.SET_NULL, null=True, blank=True, related_name="alerts")
    evaluator = models.ForeignKey(Evaluator, models.SET_NULL, null=True, blank=True, related_name="+")
    row_search = models.JSONField(default=dict, blank=True, help_text="The search for the affected rows.")
    opened_at = models.DateTimeField()
    resolved_at = models.DateTimeField(null=True, blank=True, db_index=True, help_text="When it ended.")
    is_closed = models.BooleanField(default=False, db_default=False, help_text="It ended without recovery.")
    resolution = models.TextField(blank=True, db_default="", help_text="How or why it ended.")

    objects = LockingQuerySet["Alert"].as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["team", "kind", "subject"], condition=Q(resolved_at__isnull=True), name="alert_once"
            )
        ]

    def __str__(self) -> str:
        return self.message

    def get_absolute_url(self) -> str:
        config = self.config if self.config and not self.config.deleted_at else None
        about = self.rule or self.provider or self.source or config
        page = "providers" if self.kind == AlertKind.BUDGET_SPENT else "alerts"
        return about.get_absolute_url() if about else reverse(page, args=[self.team.name])

    @property
    def text(self) -> str:
        return f"{self.message} {self.cause}" if self.cause else self.message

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
    def cause_url(self) -> str:
        """The config's page, which explains the change since the alert's first row."""
        if self.kind != AlertKind.SCORE_DROP or not (self.rows_url and self.config and self.evaluator):
            return ""
        start = {name: self.row_search[name] for name in ("since", "from_row") if name in self.row_search}
        return f"{self.config.get_absolute_url()}?{urlencode({'of': self.evaluator.name, **start})}"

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
    """The settings of an evaluator's score alert in a config, and the state of its last check."""

    config = models.ForeignKey(EvaluationConfig, models.CASCADE, related_name="monitors", db_index=False)
    evaluator = models.ForeignKey(Evaluator, models.CASCADE, related_name="+")
    mode = models.CharField(max_length=10, choices=MonitorMode, default=MonitorMode.BASELINE)
    threshold = models.FloatField(null=True, blank=True)
    min_rows = models.PositiveIntegerField(
        default=30, validators=[MinValueValidator(10), MaxValueValidator(10_000)]
    )

    last_checked_run = models.BigIntegerField(
        default=0, help_text="The newest run at the last check, or 0 if any run was still active."
    )
    scoring_settings = models.JSONField(
        default=dict, blank=True, help_text="The evaluator version, mapping and candidate at the last check."
    )
    comparable_since = models.DateTimeField(
        null=True, blank=True, help_text="Earlier rows were scored with other settings."
    )
    baseline = models.FloatField(null=True, blank=True, help_text="The level from which scores last dropped.")
    drop_started_at = models.DateTimeField(
        null=True, blank=True, help_text="The time of that drop's first row."
    )
    last_low_at = models.DateTimeField(
        null=True, blank=True, help_text="The last check that found low scores."
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["config", "evaluator"], name="watch_once")]

    def __str__(self) -> str:
        return f"the score alert of {self.evaluator} in {self.config}"

    def get_absolute_url(self) -> str:
        return self.config.get_absolute_url()

    @property
    def lower_is_better(self) -> bool:
        """This is about the evaluator's scores. A pass rate is always better when it is higher."""
        return self.use.lower_is_better

    @cached_property
    def use(self) -> ConfigEvaluator:
        """If the evaluator has left the config, this is an unsaved one that maps nothing."""
        use = self.config.evaluators.with_versions().filter(evaluator=self.evaluator_id).first()
        return use or ConfigEvaluator(evaluator=self.evaluator, column_mapping={})


class TrafficBaseline(RecordModel):
    """The hours in which a source's traffic arrived, whatever times its conversations give."""

    source = models.OneToOneField(Source, models.CASCADE, related_name="traffic_baseline")
    hours = ArrayField(models.IntegerField(), default=list, help_text="Hours since 1970, in order.")
    last_hour = models.DateTimeField(null=True, blank=True, help_text="The start of the last of those hours.")
    checked_hour = models.IntegerField(default=0, help_text="The hour of the last check for silence.")


class Backlog(RecordModel):
    """A team's work that was due at the last sweep, with nothing to hold it back."""

    team = models.OneToOneField(Team, models.CASCADE, related_name="backlog")
    first_seen = models.JSONField(default=dict, help_text="The Unix time when each position was first seen.")
