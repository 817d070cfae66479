from collections.abc import Collection
from typing import Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q, Sum
from django.urls import reverse

from autopop.models.base import UNCHECKED, ExactJSONField, LeasedModel, LockingQuerySet, M, NamedModel
from autopop.models.datasets import Dataset, Mode, Row
from autopop.models.traffic import Message, Session, Source

DEFAULT_QUIET_SECONDS: dict[str, int] = {Mode.SESSION: 300, Mode.MESSAGE: 15}
MAX_FAILURES = 3
WEEK_SECONDS = 7 * 24 * 3600


class IngestionStatus(models.TextChoices):
    SUCCESS = "success", "Success"
    NO_OP = "no_op", "Nothing new"
    ERROR = "error", "Error"


class DatasetAutoPopulationRule(NamedModel, LeasedModel):
    """Appends a source's matching sessions, or turns, to a dataset."""

    MAX_CRASHES = 3  # This many count as one failed tick.

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="rules")
    source = models.ForeignKey(Source, models.CASCADE, related_name="rules")
    mode = models.CharField(max_length=10, choices=Mode)
    filter = models.TextField(blank=True)
    mapping = ExactJSONField(default=dict, blank=True, help_text="Empty means the default cells.")
    is_enabled = models.BooleanField("enabled", default=True)
    quiet_seconds = models.PositiveIntegerField(blank=True, validators=[MaxValueValidator(WEEK_SECONDS)])
    sample_rate = models.FloatField(default=1.0, validators=[MinValueValidator(0), MaxValueValidator(1)])
    daily_cap = models.PositiveIntegerField(
        null=True, blank=True, validators=[MinValueValidator(1)], help_text="The rest wait for the next day."
    )
    skip_duplicates = models.BooleanField(default=False)

    # The source's revision when the rule began, and when it last changed its mind about what is behind it.
    start_revision = models.BigIntegerField(default=0, editable=False)
    changed_revision = models.BigIntegerField(default=0, editable=False)
    # The source's revision when the rule last skipped ahead. It adds nothing that is unchanged since.
    skipped_revision = models.BigIntegerField(default=0, db_default=0, editable=False)
    # The last session read, in the order of (revision, id).
    cursor_revision = models.BigIntegerField(default=0, editable=False)
    cursor_session = models.BigIntegerField(default=0, editable=False)
    # Where it last had read everything. A session that keeps changing stays ahead of the cursor, so
    # its unread messages are those after this, not those after the cursor.
    caught_up_revision = models.BigIntegerField(default=0, editable=False)

    last_ingested_at = models.DateTimeField(null=True, blank=True, editable=False)
    last_run_at = models.DateTimeField(null=True, blank=True, editable=False)
    last_run_status = models.CharField(max_length=10, choices=IngestionStatus, blank=True, editable=False)
    last_error = models.TextField(blank=True, editable=False)
    consecutive_failure_count = models.IntegerField(default=0, editable=False)
    retry_at = models.DateTimeField(null=True, blank=True, editable=False)
    cap_day = models.DateTimeField(null=True, blank=True, editable=False)
    cap_used = models.BigIntegerField(default=0, editable=False)
    rows_added = models.BigIntegerField(default=0, editable=False)

    objects = LockingQuerySet["DatasetAutoPopulationRule"].as_manager()

    class Meta:
        verbose_name = "rule"
        constraints = [models.UniqueConstraint(fields=["dataset", "name"], name="rule_name")]

    def get_absolute_url(self) -> str:
        return reverse("rule", args=[self.dataset.team.name, self.dataset.name, self.name])

    @property
    def was_backfilled_last(self) -> bool:
        """Only a backfill stores rows later than the last run. An error stays in view all the same."""
        stored, ran = self.last_ingested_at, self.last_run_at
        return bool(stored and not self.last_error and (not ran or stored > ran))

    @property
    def has_period_backfill(self) -> bool:
        return self.backfills.filter(session_ids=None).exists()

    @property
    def awaits_first_rows(self) -> bool:
        """Whether its dataset is empty, but for single sessions that someone had it add."""
        chosen = self.backfills.exclude(session_ids=None).aggregate(rows=Sum("added", default=0))["rows"]
        return bool(self.dataset.row_count <= chosen)

    @property
    def is_disabled_by_errors(self) -> bool:
        return not self.is_enabled and self.consecutive_failure_count >= MAX_FAILURES


Rule = DatasetAutoPopulationRule


class FormerFilter(models.Model):
    """How a rule chose before an edit. It is kept while sessions that it would have added still wait."""

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="former_filters")
    source = models.ForeignKey(Source, models.CASCADE, related_name="+")
    filter = models.TextField(blank=True)
    sample_rate = models.FloatField()
    last_message_id = models.BigIntegerField(help_text="Turns that start after this came after the edit.")

    def __str__(self) -> str:
        return f"Former filter {self.pk} of rule {self.rule_id}"


class RuleSessionQuerySet(models.QuerySet[M]):
    def of_sessions(self, rule: Rule, session_ids: Collection[int]) -> Self:
        """Look the records up by session. The index on the rule would read all of a busy rule's records."""
        return self.filter(rule_id__unindexed=rule.pk, session_id__among=session_ids)


class PendingSession(models.Model):
    """A session that a rule's cursor has passed, but that must wait."""

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="pending", **UNCHECKED)
    session = models.ForeignKey(Session, models.CASCADE, related_name="+", **UNCHECKED)
    since_revision = models.BigIntegerField(help_text="Its changes after this are unread.")
    due_at = models.DateTimeField()
    is_capped = models.BooleanField(help_text="It waits for the daily cap, and not for quiet.")
    first_filter_id = models.BigIntegerField(
        null=True, blank=True, help_text="This former filter of the rule, and each later one, can add it too."
    )

    objects = RuleSessionQuerySet["PendingSession"].as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["session", "rule"], name="pending_once")]
        indexes = [
            models.Index(fields=["rule", "due_at"], name="pending_by_due"),
            models.Index(
                fields=["rule", "first_filter_id"],
                condition=Q(first_filter_id__isnull=False),
                name="pending_kept",
            ),
        ]

    def __str__(self) -> str:
        return f"Session {self.session_id} waits for rule {self.rule_id}"


class DatasetIngestionEntry(models.Model):
    """Which rule took which session, or which turn (by its first message), into which row."""

    rule = models.ForeignKey(Rule, models.DO_NOTHING, related_name="entries", **UNCHECKED)
    row = models.ForeignKey(Row, models.DO_NOTHING, related_name="entries", **UNCHECKED)
    source_session = models.ForeignKey(Session, models.DO_NOTHING, related_name="+", **UNCHECKED)
    source_message = models.ForeignKey(
        Message, models.DO_NOTHING, null=True, blank=True, related_name="+", **UNCHECKED
    )
    created_at = models.DateTimeField()

    class Meta:
        verbose_name = "ingestion entry"
        verbose_name_plural = "ingestion entries"
        constraints = [
            models.UniqueConstraint(
                fields=["rule", "source_message"],
                condition=Q(source_message__isnull=False),
                name="entry_message_once",
            ),
            models.UniqueConstraint(
                fields=["rule", "source_session"],
                condition=Q(source_message__isnull=True),
                name="entry_session_once",
            ),
        ]
        indexes = [models.Index(fields=["row"], name="entry_by_row")]

    def __str__(self) -> str:
        return f"Rule {self.rule_id} took row {self.row_id}"
