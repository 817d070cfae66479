from django.db import models

from autopop.models.base import ExactJSONField
from autopop.models.teams import Team


class Purge(models.Model):
    """Records whose owner has been deleted. No page can reach them, and a worker deletes them in batches."""

    model = models.CharField(max_length=50)
    lookups = ExactJSONField()

    def __str__(self) -> str:
        return f"{self.model} records to delete"


class Tombstone(models.Model):
    """A hash of an erased session, trace or end user, so that a resend cannot bring it back."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="tombstones")
    digest = models.UUIDField(unique=True)
    erased_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.digest.hex
