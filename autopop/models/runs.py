"""Runs, with the rows and evaluators that each has frozen, and the jobs that carry it out."""

from collections.abc import Collection
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import F, Q
from django.urls import reverse

from autopop.evaluators.base import Lane
from autopop.models.base import UNCHECKED, ExactJSONField, LeasedModel, LockingQuerySet, RecordModel
from autopop.models.datasets import Dataset, RowVersion
from autopop.models.evaluation import EvaluationConfig, EvaluatorVersion, settings_digest
from autopop.models.snapshots import Snapshot
from autopop.models.teams import Team


class RunType(models.TextChoices):
    FULL = "full"
    DELTA = "delta"
    PREVIEW = "preview"


class Trigger(models.TextChoices):
    AUTO = "auto", "New rows"
    MANUAL = "manual", "By hand"
    API = "api", "API"
    RETRY = "retry", "Retry"
    RESCORE = "rescore", "Re-score"


class RunStatus(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    PARTIAL = "partial"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE_STATUSES = (RunStatus.QUEUED, RunStatus.RUNNING)
# The runs whose results can be a config's latest. `EvaluationRun.is_summarised` says the same of one run.
SUMMARISED = Q(snapshot=None, is_experiment=False) & ~Q(type=RunType.PREVIEW)
# The experiments that lack some of their answers.
AWAITING_CLIENT = Q(is_experiment=True, status__in=ACTIVE_STATUSES, replayed__lt=F("row_count") * F("trials"))


class RatesMixin:
    """The pass rate and mean of some totals. Errors and skips are in neither."""

    passed: Any
    failed: Any
    score_count: Any
    score_sum: Any

    @property
    def pass_rate(self) -> float | None:
        judged = self.passed + self.failed
        return self.passed / judged if judged else None

    @property
    def mean(self) -> float | None:
        return self.score_sum / self.score_count if self.score_count else None


class ResultCounts(RatesMixin, RecordModel):
    """Totals over some results."""

    scored = models.BigIntegerField(default=0)
    passed = models.BigIntegerField(default=0)
    failed = models.BigIntegerField(default=0)
    errors = models.BigIntegerField(default=0)
    skipped = models.BigIntegerField(default=0)
    score_count = models.BigIntegerField(default=0)
    score_sum = models.FloatField(default=0)

    class Meta:
        abstract = True

    @property
    def done(self) -> int:
        return self.scored + self.errors + self.skipped


COUNT_FIELDS = [field.name for field in ResultCounts._meta.fields]


class TokenBucket(RecordModel):
    """Limits how often a team's automatic runs start. Taking a token moves `full_at` later."""

    team = models.OneToOneField(Team, models.CASCADE, related_name="token_bucket")
    full_at = models.DateTimeField()

    objects = LockingQuerySet["TokenBucket"].as_manager()


class EvaluationRun(ResultCounts):
    """One scoring of a dataset's rows. Its rows, evaluators and candidate are frozen when it is queued."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="runs", db_index=False)
    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="runs", db_index=False)
    config = models.ForeignKey(EvaluationConfig, models.CASCADE, related_name="runs", db_index=False)
    snapshot = models.ForeignKey(Snapshot, models.CASCADE, null=True, blank=True, related_name="runs")
    type = models.CharField(max_length=10, choices=RunType)
    trigger = models.CharField(max_length=10, choices=Trigger)
    started_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    name = models.CharField(max_length=200, blank=True, db_default="", default="")
    metadata = ExactJSONField(blank=True, default=dict, help_text="The client's own, such as a commit.")
    status = models.CharField(max_length=10, choices=RunStatus, default=RunStatus.QUEUED)
    error = models.TextField(blank=True, help_text="Why it could not be carried out.")
    scoped_rows: "models.ManyToManyField[RowVersion, ScopedRow]" = models.ManyToManyField(
        RowVersion, through="ScopedRow", related_name="+"
    )
    row_count = models.BigIntegerField(default=0)
    total = models.BigIntegerField(default=0, help_text="How many results it will have.")
    is_fresh = models.BooleanField(default=False, help_text="It does not reuse earlier runs' verdicts.")
    candidate = ExactJSONField(
        null=True, blank=True, help_text="The config's candidate when the run was queued."
    )
    is_experiment = models.BooleanField(
        default=False, db_default=False, help_text="It is a replay whose candidate is the client."
    )
    trials = models.SmallIntegerField(default=1, db_default=1, help_text="How often each row is answered.")
    replayed = models.BigIntegerField(default=0, help_text="How many answers the candidate has finished.")
    answered_at = models.DateTimeField(null=True, blank=True, help_text="When the client last answered.")
    repeats = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="+")
    calls = models.BigIntegerField(default=0, help_text="Outside calls, not counting reused verdicts.")
    tokens = models.BigIntegerField(default=0)
    cost = models.FloatField(null=True, blank=True)
    covers_from = models.BigIntegerField(
        null=True, blank=True, help_text="Rows numbered past this were waiting for an automatic run."
    )
    created_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)

    objects = LockingQuerySet["EvaluationRun"].as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["team", "id"], name="run_by_team"),
            models.Index(fields=["dataset", "id"], name="run_by_dataset"),
            models.Index(fields=["config", "id"], name="run_by_config"),
            models.Index(fields=["config"], condition=Q(status__in=ACTIVE_STATUSES), name="run_active"),
        ]

    def __str__(self) -> str:
        return f"Run {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("run", args=[self.team.name, self.pk])

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE_STATUSES

    @property
    def columns(self) -> list[str]:
        """The columns that its rows may have."""
        return self.snapshot.columns if self.snapshot else self.dataset.columns_since(self.created_at)

    @property
    def is_summarised(self) -> bool:
        """If not, its results stay its own: they reach no summary, trend or alert, and tag no session."""
        return self.snapshot_id is None and not self.is_experiment and self.type != RunType.PREVIEW

    @property
    def is_replay(self) -> bool:
        return self.candidate is not None

    @property
    def task_count(self) -> int:
        """How many answers a replay asks for."""
        return self.row_count * self.trials

    def versions_of(self, row_ids: Collection[int]) -> dict[int, int]:
        """The id of the version that the run has of each of these rows. Rows that it lacks are left out."""
        row_of = dict(RowVersion.objects.filter(row_id__among=row_ids).values_list("pk", "row"))
        scoped = self.scope.filter(row_version_id__among=row_of).values_list("row_version", flat=True)
        return {row_of[pk]: pk for pk in scoped}


class ScopedRow(RecordModel):
    """A row version that a run is to score."""

    run = models.ForeignKey(EvaluationRun, models.DO_NOTHING, related_name="scope", **UNCHECKED)
    row_version = models.ForeignKey(RowVersion, models.DO_NOTHING, related_name="+", **UNCHECKED)
    evaluator_ids = ArrayField(models.BigIntegerField(), help_text="The evaluators that are to score it.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "row_version"], name="scoped_once")]


class WaitCause(models.TextChoices):
    SLOTS = "slots", "Waiting for a turn"
    PROVIDER = "provider", "Waiting for the provider"
    BUDGET = "budget", "Budget spent"


class RunJob(LeasedModel):
    """The work for some of a run's evaluators, done by one worker at a time. It is deleted when it ends."""

    LEASE_TIME = timedelta(seconds=20)
    MAX_CRASHES = 6

    run = models.ForeignKey(EvaluationRun, models.CASCADE, related_name="jobs")
    lane = models.CharField(max_length=10, choices=[(lane.value, lane.value) for lane in Lane])
    is_replay = models.BooleanField(default=False, help_text="It asks the candidate, and has no evaluator.")
    cursor = models.BigIntegerField(
        default=0, help_text="Row versions or, in an experiment, replays up to this id are done."
    )
    waits_for = models.CharField(max_length=10, choices=WaitCause, blank=True)
    wait_reason = models.TextField(blank=True)
    waits_until = models.DateTimeField(null=True, blank=True)


class RunEvaluator(ResultCounts):
    """An evaluator version as one run uses it, with the totals of its results in that run."""

    run = models.ForeignKey(EvaluationRun, models.CASCADE, related_name="evaluators")
    job = models.ForeignKey(RunJob, models.SET_NULL, null=True, blank=True, related_name="evaluators")
    version = models.ForeignKey(EvaluatorVersion, models.CASCADE, related_name="+")
    column_mapping = ExactJSONField()
    tag_rules = ExactJSONField(default=list, blank=True)

    class Meta:
        ordering = ["id"]

    @property
    def lower_is_better(self) -> bool:
        # Scores that only repeat the verdicts are 1 for a pass, whatever the evaluator measures.
        if 0 < self.score_count == self.passed + self.failed and self.score_sum == self.passed:
            return False
        return self.version.evaluator.is_better_when_lower(self.version, self.column_mapping)

    @property
    def settings_digest(self) -> UUID:
        return settings_digest(self.version_id, self.column_mapping)
