"""Where a team's alerts are sent, and each attempt to send one."""

import uuid
from datetime import timedelta

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.urls import reverse

from autopop.models.alerts import Alert, AlertKind
from autopop.models.base import UNCHECKED, LeasedModel, NamedModel
from autopop.models.teams import Team


class ChannelType(models.TextChoices):
    SLACK = "slack", "Slack"
    WEBHOOK = "webhook", "Signed webhook"
    EMAIL = "email", "E-mail"


def every_kind() -> list[str]:
    return AlertKind.values


class Channel(NamedModel):
    team = models.ForeignKey(Team, models.CASCADE, related_name="channels")
    type = models.CharField(max_length=10, choices=ChannelType)
    kinds = ArrayField(models.CharField(max_length=30, choices=AlertKind), default=every_kind, blank=True)
    recipients = ArrayField(models.EmailField(), default=list, blank=True)
    host = models.TextField(blank=True, editable=False, help_text="All that is shown of the address.")
    encrypted_url = models.TextField(blank=True, editable=False)
    encrypted_secret = models.TextField(blank=True, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["team", "name"], name="channel_name")]

    def get_absolute_url(self) -> str:
        return reverse("channel", args=[self.team.name, self.name])


class DeliveryEvent(models.TextChoices):
    OPENED = "alert.opened", "Opened"
    RESOLVED = "alert.resolved", "Resolved"
    CLOSED = "alert.closed", "Closed"
    TEST = "test", "Test"


class DeliveryStatus(models.TextChoices):
    PENDING = "pending"
    SENT = "sent"
    FAILED = "failed"


class Delivery(LeasedModel):
    LEASE_TIME = timedelta(minutes=3)  # Longer than a task may take.
    MAX_CRASHES = 10

    # Unchecked, so that deleting a channel cannot fail the transaction that is writing an alert.
    channel = models.ForeignKey(Channel, models.CASCADE, related_name="deliveries", **UNCHECKED)
    alert = models.ForeignKey(Alert, models.CASCADE, null=True, blank=True, related_name="deliveries")
    event = models.CharField(max_length=20, choices=DeliveryEvent)
    message_id = models.UUIDField(default=uuid.uuid4, help_text="The same at each attempt.")
    status = models.CharField(max_length=10, choices=DeliveryStatus, default=DeliveryStatus.PENDING)
    attempts = models.IntegerField(default=0)
    error = models.TextField(blank=True, help_text="Of the last attempt.")
    sent_to = ArrayField(
        models.EmailField(), default=list, blank=True, help_text="The recipients that an e-mail has gone to."
    )
    created_at = models.DateTimeField(db_index=True)
    due_at = models.DateTimeField(help_text="When the next attempt may start.")
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(fields=["channel", "id"], name="delivery_by_channel"),
            models.Index(fields=["due_at"], condition=Q(status="pending"), name="delivery_pending"),
        ]
