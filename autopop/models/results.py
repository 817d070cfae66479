"""Results, and the totals over the latest of them, which `runs/totals.py` keeps."""

import sys

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Coalesce

from autopop.models.base import UNCHECKED, RecordModel, RowChildQuerySet
from autopop.models.calls import Call
from autopop.models.datasets import Row, RowVersion
from autopop.models.evaluation import EvaluationConfig, Evaluator
from autopop.models.runs import EvaluationRun, ResultCounts

# Keyset paging cannot compare nulls, so a result with no score sorts as the highest float.
UNSCORED_RANK = sys.float_info.max
RANK = Coalesce("score", UNSCORED_RANK)


class ResultStatus(models.TextChoices):
    SCORED = "scored"
    ERROR = "error"
    SKIPPED = "skipped"


class EvaluationResult(RecordModel):
    """What one evaluator made of one row version in one run or, in an experiment, in one trial."""

    run = models.ForeignKey(EvaluationRun, models.DO_NOTHING, related_name="results", **UNCHECKED)
    config = models.ForeignKey(EvaluationConfig, models.DO_NOTHING, related_name="+", **UNCHECKED)
    row = models.ForeignKey(Row, models.DO_NOTHING, related_name="results", **UNCHECKED)
    row_version = models.ForeignKey(RowVersion, models.DO_NOTHING, related_name="+", **UNCHECKED)
    evaluator = models.ForeignKey(Evaluator, models.DO_NOTHING, related_name="+", **UNCHECKED)
    trial = models.SmallIntegerField(default=1, db_default=1, help_text="From 1 to the run's `trials`.")
    status = models.CharField(max_length=10, choices=ResultStatus)
    score = models.FloatField(null=True, blank=True)
    passed = models.BooleanField(null=True, blank=True)
    label = models.TextField(blank=True)
    reason = models.TextField(blank=True)
    call = models.ForeignKey(Call, models.DO_NOTHING, null=True, blank=True, related_name="+", **UNCHECKED)
    is_latest = models.BooleanField(
        help_text="It is the newest result on the row's present inputs. Only these are summarised."
    )

    objects = RowChildQuerySet["EvaluationResult"].as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run", "row_version", "evaluator", "trial"], name="result_once")
        ]
        indexes = [
            models.Index(fields=["row"], name="result_by_row"),
            models.Index("run", "evaluator", RANK, "row_version", name="result_by_score"),
            models.Index(
                fields=["run", "status", "row_version", "evaluator"],
                condition=Q(status__in=["error", "skipped"]) | Q(passed=False),
                name="result_in_trouble",
            ),
            models.Index(
                fields=["run", "evaluator", "label", "row_version"],
                condition=~Q(label=""),
                name="result_by_label",
            ),
        ]


class HourlyRollup(ResultCounts):
    """Totals over the latest results, by the hour of their conversations, so that summaries are quick."""

    config = models.ForeignKey(EvaluationConfig, models.CASCADE, related_name="rollups", db_index=False)
    evaluator = models.ForeignKey(Evaluator, models.CASCADE, related_name="+")
    hour = models.DateTimeField()
    settings_digest = models.UUIDField(
        help_text="Identifies the evaluator version and mapping that made the results."
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["config", "evaluator", "hour", "settings_digest"], name="rollup_once"
            ),
        ]


class ScoredRowCount(RecordModel):
    """How many current rows have results from exactly these evaluators. Used to count unscored rows."""

    config = models.ForeignKey(
        EvaluationConfig, models.CASCADE, related_name="scored_row_counts", db_index=False
    )
    evaluator_ids = ArrayField(models.BigIntegerField())
    row_count = models.BigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["config", "evaluator_ids"], name="coverage_once")]
