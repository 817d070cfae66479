"""Calls to outside services: whom to call, what was said, and what limits them."""

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse

from autopop.models.base import UNCHECKED, ExactJSONField, NamedModel
from autopop.models.evaluation import EvaluatorVersion
from autopop.models.teams import Team


class ProviderKind(models.TextChoices):
    OPENAI = "openai", "OpenAI or compatible"
    ANTHROPIC = "anthropic", "Anthropic"
    HTTP = "http", "Your own service"


class Provider(NamedModel):
    team = models.ForeignKey(Team, models.CASCADE, related_name="providers")
    kind = models.CharField(max_length=10, choices=ProviderKind)
    base_url = models.CharField("address", max_length=1000, blank=True)
    encrypted_key = models.TextField(blank=True, editable=False)
    prices = ExactJSONField(
        default=dict, blank=True, help_text="By model: the `input` and `output` price of a million tokens."
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["team", "name"], name="provider_name")]

    def get_absolute_url(self) -> str:
        return reverse("provider", args=[self.team.name, self.name])


class Call(models.Model):
    """One answer from a service. If it gave a verdict, that serves every later row with the same inputs."""

    # Null in a call to a run's candidate.
    version = models.ForeignKey(
        EvaluatorVersion, models.DO_NOTHING, null=True, blank=True, related_name="calls", **UNCHECKED
    )
    run = models.ForeignKey("EvaluationRun", models.DO_NOTHING, related_name="+", db_constraint=False)
    row = models.ForeignKey("Row", models.DO_NOTHING, related_name="+", db_constraint=False)
    digest = models.UUIDField(db_index=True, help_text="Of the evaluator's version and its inputs.")
    verdict = ExactJSONField(null=True, blank=True)
    prompt = models.TextField(blank=True)
    reply = models.TextField(blank=True)
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cost = models.FloatField(null=True, blank=True, help_text="Unknown without a price for the model.")
    duration_ms = models.FloatField()
    attempts = models.IntegerField()
    created_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Call {self.pk}"


class Outage(models.Model):
    """A provider is down for an evaluator's version or a run's candidate. The next answer ends this."""

    provider = models.ForeignKey(Provider, models.CASCADE, related_name="outages")
    version = models.OneToOneField(
        EvaluatorVersion, models.CASCADE, null=True, blank=True, related_name="outage"
    )
    run = models.OneToOneField("EvaluationRun", models.CASCADE, null=True, blank=True, related_name="+")
    reason = models.TextField()
    failures = models.IntegerField(default=0)
    retry_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.reason


class Reservation(models.Model):
    """One worker's share of the calls that may be made at once. It lapses unless it is renewed."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="reservations")
    config = models.ForeignKey(
        "EvaluationConfig", models.DO_NOTHING, null=True, blank=True, related_name="+", **UNCHECKED
    )
    slots = models.IntegerField(default=0)
    reserved = models.IntegerField(default=0, help_text="Calls of the day's budget.")
    digests = ArrayField(models.UUIDField(), default=list, help_text="The inputs that it is paying for.")
    until = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.slots} calls at once"


class DailyUsage(models.Model):
    """What a team has spent on judges and embeddings in one UTC day."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="usage", db_index=False)
    day = models.DateTimeField()
    calls = models.BigIntegerField(default=0)
    tokens = models.BigIntegerField(default=0)
    cost = models.FloatField(default=0)

    class Meta:
        verbose_name_plural = "daily usage"
        constraints = [models.UniqueConstraint(fields=["team", "day"], name="usage_once")]

    def __str__(self) -> str:
        return f"{self.team} on {self.day:%Y-%m-%d}"
