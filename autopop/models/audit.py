"""The audit log."""

from django.db import models
from django.db.models.functions import Now

from autopop.models.base import ExactJSONField, RecordModel
from autopop.models.teams import Team


class ActorKind(models.TextChoices):
    USER = "user", "A person"
    KEY = "key", "An API key"
    SYSTEM = "system", "The system"


class AuditEntry(RecordModel):
    """One change. It holds names and not links, so it outlives whoever made it and whatever it changed."""

    team = models.ForeignKey(
        Team,
        models.CASCADE,
        null=True,
        blank=True,
        related_name="audit_entries",
        db_index=False,
        help_text="Empty for a change to the whole installation.",
    )
    created_at = models.DateTimeField(db_default=Now())
    actor_kind = models.CharField(max_length=10, choices=ActorKind)
    actor = models.TextField(blank=True)
    kind = models.CharField(max_length=40, help_text="The kind of subject, such as rule.")
    action = models.CharField(max_length=80)
    subject = models.TextField()
    before = ExactJSONField(default=dict, blank=True)
    after = ExactJSONField(default=dict, blank=True)

    class Meta:
        verbose_name_plural = "audit entries"
        indexes = [
            models.Index(fields=["team", "id"], name="audit_by_team"),
            models.Index(fields=["team", "kind", "id"], name="audit_by_kind"),
        ]

    @property
    def verb(self) -> str:
        return self.action.rpartition(".")[2].replace("_", " ")
