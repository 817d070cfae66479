from django.db import models
from django.db.models import Q

from autopop.models.base import UNCHECKED, ExactJSONField
from autopop.models.traffic import Session, Source


class Trace(models.Model):
    """A trace's spans, from which its session's messages are derived. Text is kept once, in the messages."""

    source = models.ForeignKey(Source, models.DO_NOTHING, related_name="traces", **UNCHECKED)
    trace_id = models.UUIDField()
    session = models.ForeignKey(
        Session, models.CASCADE, null=True, blank=True, related_name="traces", **UNCHECKED
    )
    spans = ExactJSONField()
    summary = ExactJSONField(help_text="Its turns and labels, as last derived from its spans.")
    texts = ExactJSONField(help_text="By digest, the texts that no message of its session holds.")
    received_at = models.DateTimeField()
    due_at = models.DateTimeField(null=True, blank=True, help_text="When it stops waiting for its root.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace_id", "source"], name="trace_once")]
        indexes = [
            models.Index(fields=["session"], condition=Q(session__isnull=False), name="trace_by_session"),
            models.Index(fields=["received_at"], condition=Q(session__isnull=True), name="trace_unplaced"),
            models.Index(
                fields=["source", "due_at"], condition=Q(due_at__isnull=False), name="trace_waiting"
            ),
        ]

    def __str__(self) -> str:
        return self.trace_id.hex


class NoteKind(models.TextChoices):
    CONVENTION = "convention"
    PROBLEM = "problem"


class SourceNote(models.Model):
    """A convention that a source's spans follow, or something in them that could not be read."""

    source = models.ForeignKey(Source, models.CASCADE, related_name="notes", db_index=False)
    kind = models.CharField(max_length=10, choices=NoteKind)
    text = models.CharField(max_length=500)
    count = models.BigIntegerField()
    last_seen_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["source", "kind", "text"], name="note_once")]

    def __str__(self) -> str:
        return self.text
