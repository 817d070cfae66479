"""OpenTelemetry traces and spans, and what autopop found in them. `traffic/otlp/` writes all of these."""

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from autopop.models.base import UNCHECKED, RecordModel
from autopop.models.traffic import Session, Source, references_index


class Trace(RecordModel):
    """A trace. Its spans are turned into turns of a session, usually one, which is called deriving it."""

    source = models.ForeignKey(Source, models.DO_NOTHING, related_name="traces", **UNCHECKED)
    trace_id = models.UUIDField()
    has_root = models.BooleanField()
    span_count = models.IntegerField()
    received_at = models.DateTimeField(help_text="When its latest span arrived.")
    due_at = models.DateTimeField(null=True, blank=True, help_text="When a worker derives it next.")

    summary = models.BinaryField(null=True, help_text="A `StoredSummary` of its turns, in MessagePack.")
    derived_spans = models.IntegerField(db_default=0, help_text="How many spans the summary was made from.")

    session = models.ForeignKey(
        Session, models.CASCADE, null=True, blank=True, related_name="traces", **UNCHECKED
    )
    position = models.IntegerField(db_default=0, help_text="The position of its first message.")
    turns_before = models.IntegerField(db_default=0, help_text="How many turns precede that message.")

    # The session id and user in its spans. They are set only until it has a session, so erasure can find it.
    named_session = models.TextField(db_default="", blank=True)
    named_user = models.TextField(db_default="", blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace_id", "source"], name="trace_once")]
        indexes = [
            models.Index(
                fields=["session", "position"], condition=Q(session__isnull=False), name="trace_by_position"
            ),
            models.Index(fields=["received_at"], condition=Q(session__isnull=True), name="trace_unplaced"),
            models.Index(
                fields=["source", "due_at"], condition=Q(due_at__isnull=False), name="trace_waiting"
            ),
        ]


class Span(RecordModel):
    """A span or log record as it was parsed. `traffic/otlp/packing.py` describes the form of `data`."""

    source = models.ForeignKey(Source, models.DO_NOTHING, related_name="+", **UNCHECKED)
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="spans", **UNCHECKED)
    key = models.BigIntegerField(help_text="A span's id, or a digest of a log record.")
    data = models.BinaryField()
    refs = ArrayField(
        models.BigIntegerField(), null=True, blank=True, help_text="Digests of the texts that it refers to."
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace", "key"], name="span_once")]
        indexes = [references_index("span_refs")]


class DiagnosticKind(models.TextChoices):
    CONVENTION = "convention"
    PROBLEM = "problem"
    SKIPPED = "skipped"


class SourceDiagnostic(models.Model):
    """A convention that a source's spans follow, or something in them that could not be read."""

    source = models.ForeignKey(Source, models.CASCADE, related_name="diagnostics", db_index=False)
    kind = models.CharField(max_length=10, choices=DiagnosticKind)
    text = models.CharField(max_length=500)
    sender = models.CharField(max_length=200, db_default="", blank=True, help_text="The tracing library.")
    attribute_names = ArrayField(
        models.TextField(), db_default=[], blank=True, help_text="From one recent span."
    )
    count = models.BigIntegerField()
    last_seen_at = models.DateTimeField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["source", "kind", "text", "sender"], name="diagnostic_once")
        ]

    def __str__(self) -> str:
        return self.text
