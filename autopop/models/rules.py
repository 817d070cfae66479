"""Rules, their cursors and pending lists, the record of what they did, and backfills."""

from collections.abc import Collection
from typing import Self

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q, Sum
from django.urls import reverse

from autopop.models.base import (
    UNCHECKED,
    ExactJSONField,
    LeasedModel,
    LockingQuerySet,
    M,
    NamedModel,
    RecordModel,
)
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

    MAX_CRASHES = 3  # This many count as one failed run.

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
    # For example {"columns": ["input"], "threshold": 0.9}, and {"by": "topic", "rows": 20}.
    skip_similar = ExactJSONField(null=True, blank=True)
    max_per_group = ExactJSONField(null=True, blank=True)

    # The source's revision when the rule was created, when its criteria last changed, and when it last
    # skipped ahead. It adds nothing that is unchanged since it skipped ahead.
    start_revision = models.BigIntegerField(default=0, editable=False)
    criteria_revision = models.BigIntegerField(default=0, editable=False)
    skip_ahead_revision = models.BigIntegerField(default=0, db_default=0, editable=False)
    # The last session that it read, in the order of (revision, id).
    cursor_revision = models.BigIntegerField(default=0, editable=False)
    cursor_session = models.BigIntegerField(default=0, editable=False)
    # The revision at which it last had read everything. A session that keeps changing stays ahead of the
    # cursor, so its unread messages are those after this revision, and not only those after the cursor.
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
        """Whether a backfill added rows after the rule's last run, and there is no error to show instead."""
        stored, ran = self.last_ingested_at, self.last_run_at
        return bool(stored and not self.last_error and (not ran or stored > ran))

    @property
    def has_period_backfill(self) -> bool:
        return self.backfills.filter(session_ids=None).exists()

    @property
    def awaits_first_rows(self) -> bool:
        """Whether its dataset is empty, apart from single sessions that someone told the rule to add."""
        chosen = self.backfills.exclude(session_ids=None).aggregate(rows=Sum("added", default=0))["rows"]
        return bool(self.dataset.row_count <= chosen)

    @property
    def is_limited_by_topic(self) -> bool:
        return bool(self.max_per_group and self.max_per_group["by"] == "topic")

    @property
    def is_disabled_by_errors(self) -> bool:
        return not self.is_enabled and self.consecutive_failure_count >= MAX_FAILURES


Rule = DatasetAutoPopulationRule


class FormerFilter(RecordModel):
    """A rule's criteria from before an edit, kept while sessions that they would add are still waiting."""

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="former_filters")
    source = models.ForeignKey(Source, models.CASCADE, related_name="+")
    filter = models.TextField(blank=True)
    sample_rate = models.FloatField()
    last_message_id = models.BigIntegerField(help_text="The newest message at the time of the edit.")


class RuleSessionQuerySet(models.QuerySet[M]):
    def of_sessions(self, rule: Rule, session_ids: Collection[int]) -> Self:
        """Look the records up by session. The index on the rule would read all of a busy rule's records."""
        return self.filter(rule_id__unindexed=rule.pk, session_id__among=session_ids)


class PendingSession(RecordModel):
    """A session that a rule's cursor has passed, but that the rule must read again later."""

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="pending", **UNCHECKED)
    session = models.ForeignKey(Session, models.CASCADE, related_name="+", **UNCHECKED)
    since_revision = models.BigIntegerField(help_text="Changes after this revision are unread.")
    due_at = models.DateTimeField()
    is_capped = models.BooleanField(help_text="It waits for the daily cap, and not for quiet.")
    # This `FormerFilter` of the rule, and each later one, can add the session too.
    first_filter_id = models.BigIntegerField(null=True, blank=True)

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


class DatasetIngestionEntry(RecordModel):
    """Records that a rule selected a session, or a turn (named by its first message), for a row."""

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


class SkippedItemState(models.TextChoices):
    CURRENT = "standing", "Standing"
    OUTDATED = "outdated"  # The row that it duplicated has changed or gone.
    REOPENED = "reopened"  # It was outdated, and the rule has put its session on the pending list.


class SkippedItem(RecordModel):
    """A session or turn that a rule wanted but did not add, and why."""

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="skipped_items", **UNCHECKED)
    # It has none once it is detached, which `rules/skipped_items.py` explains.
    rule = models.ForeignKey(
        Rule, models.CASCADE, null=True, blank=True, related_name="skipped_items", db_constraint=False
    )
    session = models.ForeignKey(Session, models.CASCADE, related_name="+", db_constraint=False)
    turn = models.IntegerField(null=True, blank=True)
    revision = models.BigIntegerField(help_text="The session's revision when it was read.")
    since_revision = models.BigIntegerField(default=0, help_text="Reading from this revision finds it again.")
    # The row that it repeats or, if it has a similarity, resembles.
    duplicate_of = models.ForeignKey(
        Row, models.DO_NOTHING, null=True, blank=True, related_name="+", db_constraint=False
    )
    similarity = models.FloatField(null=True, blank=True)
    full_group = models.TextField(  # noqa: DJ001
        null=True, blank=True, help_text="Its group that had no room. That of rows with no value is empty."
    )
    reason = models.TextField(blank=True, help_text="Why it could not be read, if it could not.")
    state = models.CharField(
        max_length=10, choices=SkippedItemState, db_default=SkippedItemState.CURRENT.value
    )

    objects = RuleSessionQuerySet["SkippedItem"].as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["rule"], condition=models.Q(state="outdated"), name="skipped_item_outdated"),
            models.Index(fields=["dataset", "rule"], name="skipped_item_by_dataset"),
        ]


class IngestionCounts(RecordModel):
    read = models.BigIntegerField(default=0, help_text="Sessions that were read.")
    matched = models.BigIntegerField(default=0, help_text="Sessions or, in message mode, turns.")
    added = models.BigIntegerField(default=0)
    refreshed = models.BigIntegerField(default=0, help_text="Rows that got a new version, or were retired.")
    duplicates = models.BigIntegerField(default=0)
    similar = models.BigIntegerField(default=0, db_default=0)
    in_full_group = models.BigIntegerField(default=0, db_default=0)
    skipped = models.BigIntegerField(default=0, help_text="Items that could not be read.")
    error = models.TextField(blank=True)

    class Meta:
        abstract = True


class RuleActivity(IngestionCounts):
    """An entry of a rule's history: an error, one minute's runs, or a period in which nothing was added."""

    rule = models.ForeignKey(Rule, models.CASCADE, related_name="history", db_index=False)
    status = models.CharField(max_length=10, choices=IngestionStatus)
    is_backfill = models.BooleanField(default=False)
    ticks = models.BigIntegerField(default=0)  # The number of runs. The REST API uses this name.
    duration_ms = models.FloatField(default=0, help_text="The total of all its runs.")
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(db_index=True)

    class Meta:
        verbose_name_plural = "rule activities"
        indexes = [models.Index(fields=["rule", "id"], name="activity_by_rule")]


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
    # If the rule is edited while its backfill runs, this and `filter` keep the criteria from before.
    sample_rate = models.FloatField(null=True, blank=True)
    # These two are for a pick. Without them it gives the default cells to every turn.
    mapping = ExactJSONField(null=True, blank=True)
    last_turn = models.IntegerField(null=True, blank=True)

    status = models.CharField(max_length=10, choices=BackfillStatus, default=BackfillStatus.RUNNING)
    total = models.BigIntegerField(default=0, help_text="Sessions to read.")
    # The last session read, in the order of (started_at, id).
    cursor_time = models.DateTimeField(null=True, blank=True)
    cursor_session = models.BigIntegerField(default=0)
    waiting_ids = ArrayField(models.BigIntegerField(), default=list, blank=True)  # Sessions not yet quiet.
    started_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    created_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True, blank=True)

    objects = LockingQuerySet["Backfill"].as_manager()

    @property
    def is_active(self) -> bool:
        return self.status == BackfillStatus.RUNNING
