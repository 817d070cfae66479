"""People's verdicts. They are kept beside results, and never change one."""

from django.contrib.postgres.fields import ArrayField
from django.db import models

from autopop.models.base import (
    UNCHECKED,
    ExactJSONField,
    LeasedModel,
    LockingQuerySet,
    RecordModel,
    RowChildQuerySet,
)
from autopop.models.datasets import Dataset, Row, RowVersion
from autopop.models.evaluation import Evaluator
from autopop.models.runs import EvaluationRun


class ReviewOrigin(models.TextChoices):
    PAGE = "page", "Review page"
    API = "api", "API"
    COLUMN = "column", "Label column"


class VerdictType(models.TextChoices):
    """The parts of a verdict."""

    PASSED = "passed", "Pass or fail"
    SCORE = "score", "A score"
    LABEL = "label", "A label"


class Review(RecordModel):
    dataset = models.ForeignKey(Dataset, models.DO_NOTHING, related_name="reviews", **UNCHECKED)
    row = models.ForeignKey(Row, models.DO_NOTHING, related_name="reviews", **UNCHECKED)
    evaluator = models.ForeignKey(Evaluator, models.DO_NOTHING, related_name="+", **UNCHECKED)
    origin = models.CharField(max_length=10, choices=ReviewOrigin)
    reviewer = models.TextField(help_text="A user's name, a key's, or a label column's path.")
    slot = models.UUIDField(
        help_text="A hash of the reviewer, mapping and replay. A row has one review for each."
    )

    # What was judged.
    row_version = models.ForeignKey(RowVersion, models.DO_NOTHING, related_name="+", **UNCHECKED)
    replay = models.ForeignKey(
        EvaluationRun, models.DO_NOTHING, null=True, blank=True, related_name="+", **UNCHECKED
    )
    column_mapping = ExactJSONField(blank=True, help_text="Empty for the row as a whole.")

    passed = models.BooleanField(null=True, blank=True)
    score = models.FloatField(null=True, blank=True)
    label = models.TextField(blank=True)
    note = models.TextField(blank=True)
    created_at = models.DateTimeField()

    objects = RowChildQuerySet["Review"].as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["row", "evaluator", "slot"], name="review_once")]
        indexes = [models.Index(fields=["dataset", "evaluator", "row"], name="review_by_dataset")]


class LabelImport(LeasedModel):
    """The reading of a label column into reviews."""

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="label_imports")
    evaluator = models.ForeignKey(Evaluator, models.CASCADE, related_name="+")
    path = models.TextField()
    reads_as = models.CharField(max_length=10, choices=VerdictType)
    column_mapping = ExactJSONField(blank=True)
    slot = models.UUIDField(help_text="The slot of the reviews that it makes.")
    cursor = models.BigIntegerField(default=0, help_text="Rows up to this id are read.")
    total = models.BigIntegerField(default=0)
    reviewed = models.BigIntegerField(default=0)
    empty = models.BigIntegerField(default=0)
    unreadable = models.BigIntegerField(default=0)
    unreadable_rows = ArrayField(
        models.BigIntegerField(), default=list, blank=True, help_text="The first few of them."
    )
    error = models.TextField(blank=True, help_text="Why it failed.")
    finished_at = models.DateTimeField(null=True, blank=True)

    objects = LockingQuerySet["LabelImport"].as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["dataset", "evaluator", "slot"], name="label_import_once")
        ]

    def __str__(self) -> str:
        return f"the labels from {self.path}"

    @property
    def read(self) -> int:
        return self.reviewed + self.empty + self.unreadable
