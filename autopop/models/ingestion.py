"""What rules have done, and the backfills that people ask for."""

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models

from autopop.models.base import LeasedModel, LockingQuerySet
from autopop.models.datasets import Dataset, Mode, Row
from autopop.models.rules import MAX_FAILURES, IngestionStatus, Rule, RuleSessionQuerySet
from autopop.models.traffic import Session, Source


class SkippedItemState(models.TextChoices):
    CURRENT = "standing", "Standing"
    OUTDATED = "outdated"  # The row that it duplicated has changed or gone.
    REOPENED = "reopened"  # It was outdated, and the rule has put its session on the pending list.


class SkippedItem(models.Model):
    """Why a rule left out a session or turn that it wanted."""

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="skipped_items", db_constraint=False)
    session = models.ForeignKey(Session, models.CASCADE, related_name="+", db_constraint=False)
    turn = models.IntegerField(null=True, blank=True)
    revision = models.BigIntegerField(help_text="The session's, when it was read.")
    since_revision = models.BigIntegerField(default=0, help_text="Reading from here brings it in again.")
    duplicate_of = models.ForeignKey(
        Row, models.DO_NOTHING, null=True, blank=True, related_name="+", db_constraint=False
    )
    reason = models.TextField(blank=True, help_text="Why it could not be read, if it is no duplicate.")
    state = models.CharField(
        max_length=10, choices=SkippedItemState, db_default=SkippedItemState.CURRENT.value
    )

    objects = RuleSessionQuerySet["SkippedItem"].as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["rule"], condition=models.Q(state="outdated"), name="skipped_item_outdated")
        ]

    def __str__(self) -> str:
        return f"Rule {self.rule_id} left out session {self.session_id}"


class IngestionCounts(models.Model):
    read = models.BigIntegerField(default=0, help_text="Sessions.")
    matched = models.BigIntegerField(default=0, help_text="Sessions or, in message mode, turns.")
    added = models.BigIntegerField(default=0)
    refreshed = models.BigIntegerField(default=0, help_text="Rows that got a new version, or were retired.")
    duplicates = models.BigIntegerField(default=0)
    skipped = models.BigIntegerField(default=0, help_text="Those that could not be read.")
    error = models.TextField(blank=True)

    class Meta:
        abstract = True


class RuleActivity(IngestionCounts):
    """A line of a rule's history: an error, a minute's ticks, or a spell in which nothing was added."""

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="history", db_index=False)
    status = models.CharField(max_length=10, choices=IngestionStatus)
    is_backfill = models.BooleanField(default=False)
    ticks = models.BigIntegerField(default=0)
    duration_ms = models.FloatField(default=0, help_text="Of all its ticks.")
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(db_index=True)

    class Meta:
        verbose_name_plural = "rule activities"
        indexes = [models.Index(fields=["rule", "id"], name="activity_by_rule")]

    def __str__(self) -> str:
        return f"Rule {self.rule_id} at {self.started_at:%Y-%m-%d %H:%M}"


class BackfillStatus(models.TextChoices):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Backfill(IngestionCounts, LeasedModel):
    """Adds past sessions to a dataset: those that a rule matches or, with no rule, those that were picked."""

    MAX_CRASHES = Rule.MAX_CRASHES * MAX_FAILURES  # As many as disable a rule.

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="backfills")
    source = models.ForeignKey(Source, models.CASCADE, related_name="backfills")
    rule = models.ForeignKey(Rule, models.CASCADE, null=True, blank=True, related_name="backfills")
    since = models.DateTimeField(null=True, blank=True)
    until = models.DateTimeField(null=True, blank=True)
    session_ids = ArrayField(models.BigIntegerField(), null=True, blank=True)
    filter = models.TextField(blank=True)
    filter_mode = models.CharField(max_length=10, choices=Mode, default=Mode.SESSION)
    sample_rate = models.FloatField(
        null=True, blank=True, help_text="With `filter`, its rule's before an edit. Empty if there was none."
    )

    status = models.CharField(max_length=10, choices=BackfillStatus, default=BackfillStatus.RUNNING)
    total = models.BigIntegerField(default=0, help_text="Sessions to read.")
    # The last session read, in the order of (started_at, id).
    cursor_time = models.DateTimeField(null=True, blank=True)
    cursor_session = models.BigIntegerField(default=0)
    waiting_ids = ArrayField(
        models.BigIntegerField(), default=list, blank=True, help_text="Sessions that were not yet quiet."
    )
    started_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    created_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True, blank=True)

    objects = LockingQuerySet["Backfill"].as_manager()

    def __str__(self) -> str:
        return f"Backfill {self.pk}"

    @property
    def is_active(self) -> bool:
        return self.status == BackfillStatus.RUNNING
