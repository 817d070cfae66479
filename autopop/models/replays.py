"""The fresh answers that a run's candidate gave, which the run's evaluators then score."""

from typing import Any, ClassVar

from django.db import models

from autopop.models.base import UNCHECKED, ExactJSONField, RecordModel
from autopop.models.calls import Call
from autopop.models.datasets import Row, RowVersion
from autopop.models.runs import EvaluationRun


class ReplayStatus(models.TextChoices):
    ANSWERED = "answered"
    ERROR = "error"
    SKIPPED = "skipped"


class Ending(models.TextChoices):
    """Why a replayed conversation ended."""

    RECORDING_ENDED = "recording_ended", "Every recorded turn was sent"
    USER_DONE = "user_done", "The simulated user was done"
    MAX_TURNS = "max_turns", "It reached the most turns allowed"


class Replay(RecordModel):
    """What a run's candidate answered to one row, or why it did not."""

    # The fields of a replay whose row has been erased.
    ERASED: ClassVar[dict[str, Any]] = {
        "status": ReplayStatus.SKIPPED.value,
        "error": "The row was erased.",
        "output": "",
        "tool_calls": [],
        "context": None,
        "messages": None,
        "call_id": None,
    }

    run = models.ForeignKey(EvaluationRun, models.DO_NOTHING, related_name="replays", **UNCHECKED)
    row = models.ForeignKey(Row, models.DO_NOTHING, related_name="+", db_constraint=False)
    row_version = models.ForeignKey(RowVersion, models.DO_NOTHING, related_name="+", **UNCHECKED)
    trial = models.SmallIntegerField(default=1, db_default=1, help_text="From 1 to the run's `trials`.")
    status = models.CharField(max_length=10, choices=ReplayStatus, default=ReplayStatus.ANSWERED)
    error = models.TextField(blank=True)
    output = models.TextField(blank=True)
    tool_calls = ExactJSONField(default=list, blank=True)
    context = ExactJSONField(null=True, blank=True)
    messages = ExactJSONField(null=True, blank=True, help_text="The new transcript of a whole conversation.")
    ending = models.CharField(max_length=20, choices=Ending, blank=True, default="", db_default="")
    latency_ms = models.FloatField(null=True, blank=True)
    tokens = models.BigIntegerField(null=True, blank=True)
    size = models.IntegerField(default=0, help_text="Its rough size in bytes, used to limit batches.")
    call = models.ForeignKey(Call, models.DO_NOTHING, null=True, blank=True, related_name="+", **UNCHECKED)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "row_version", "trial"], name="replay_once")]
        indexes = [models.Index(fields=["run", "id"], name="replay_by_arrival")]
