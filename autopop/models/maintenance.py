"""The records behind deleting, erasing and masking."""

from uuid import uuid4

from django.db import models

from autopop.models.base import ExactJSONField, LeasedModel, LockingQuerySet, RecordModel
from autopop.models.datasets import Dataset
from autopop.models.teams import Team


class Purge(LeasedModel):
    """Records whose owner has been deleted. No page can reach them, and a worker deletes them in batches."""

    model = models.CharField(max_length=50)
    lookups = ExactJSONField()

    objects = LockingQuerySet["Purge"].as_manager()


class Tombstone(RecordModel):
    """A hash of an erased session, trace or end user, so that a resend cannot bring it back."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="tombstones")
    digest = models.UUIDField(unique=True)
    erased_at = models.DateTimeField()


class SourceName(RecordModel):
    """Keeps a deleted source's name, so that its tombstones apply to a new source of that name."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="source_names", db_index=False)
    name = models.CharField(max_length=100)
    source_pk = models.BigIntegerField()

    class Meta:
        indexes = [models.Index(fields=["team", "name"], name="source_name_by_team")]


class TeamSalt(RecordModel):
    """The secrets that a team's hashes are made with. They are in the database, so a backup has them."""

    team = models.OneToOneField(Team, models.CASCADE, related_name="salt")
    secret = models.UUIDField(default=uuid4, help_text="The key of the hashes that stand for masked keys.")
    tombstone_scope = models.BigIntegerField(
        null=True,
        blank=True,
        help_text="Version 0.1.0 hashed erased users with each source's id. This is the oldest of those.",
    )


class MaskJob(LeasedModel):
    """The progress of masking the rows that a dataset held before its masks were switched on."""

    dataset = models.OneToOneField(Dataset, models.CASCADE, related_name="mask_job")
    last_row = models.BigIntegerField(help_text="Later rows were masked as they came.")
    row_cursor = models.BigIntegerField(default=0, help_text="Rows up to this id are done.")
    turn_cursor = models.BigIntegerField(default=0, help_text="History turns up to this id are done.")
    total = models.BigIntegerField(help_text="Rows to read, deleted ones included.")
    read = models.BigIntegerField(default=0)
    changed = models.BigIntegerField(default=0, help_text="Rows whose cells or key held something to mask.")
    error = models.TextField(blank=True, help_text="Why it failed. A failed job stays unfinished.")
    finished_at = models.DateTimeField(null=True, blank=True)

    objects = LockingQuerySet["MaskJob"].as_manager()
