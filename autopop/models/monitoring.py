"""Counters for metrics and charts, and workers' heartbeats."""

from django.db import models

from autopop.models.base import RecordModel


class Metric(models.TextChoices):
    SESSIONS = "sessions"
    MESSAGES = "messages"
    ROWS_ADDED = "rows_added"
    TRIGGERS = "triggers"
    ROWS_EVALUATED = "rows_evaluated"
    FAILED_TICKS = "failed_ticks"
    FAILED_RESULTS = "failed_results"
    FAILED_CALLS = "failed_calls"
    LOST_LEASES = "lost_leases"
    JUDGE_CALLS = "judge_calls"
    INPUT_TOKENS = "input_tokens"
    OUTPUT_TOKENS = "output_tokens"


class MetricAmount(RecordModel):
    metric = models.CharField(max_length=20, choices=Metric)
    amount = models.BigIntegerField()

    class Meta:
        abstract = True


class MetricIncrement(MetricAmount):
    """What one transaction counted. Writers only insert, so none waits for another. The sweep sums them."""

    # This is no foreign key, because its check would lock the team, and counts outlive the team.
    team_id = models.BigIntegerField()
    hour = models.IntegerField(null=True, blank=True, help_text="Hours since 1970, if a chart shows it.")


class HourlyCount(MetricAmount):
    team_id = models.BigIntegerField()
    hour = models.IntegerField(help_text="Hours since 1970, by the conversation's own time.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["team_id", "hour", "metric"], name="hourly_once")]


class MetricTotal(MetricAmount):
    """A metric's total for the whole installation, over all time."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["metric"], name="total_once")]


class Heartbeat(RecordModel):
    """A cluster of workers on one machine, which is running or did not stop cleanly."""

    machine = models.CharField(max_length=255)
    cluster = models.CharField(max_length=20)
    pid = models.IntegerField()
    workers = models.IntegerField()
    busy = models.IntegerField()
    seen_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["machine", "cluster", "pid"], name="heartbeat_once")]
