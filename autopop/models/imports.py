"""Files on their way into a source or a dataset."""

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.urls import reverse

from autopop.models.base import UNCHECKED, ExactJSONField, LockingQuerySet
from autopop.models.datasets import Dataset
from autopop.models.teams import Team
from autopop.models.traffic import Source


class ImportStatus(models.TextChoices):
    DRAFT = "draft", "Not started"
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Import(models.Model):
    """A file is first read into `ImportLine`s, which are then stored as rows or sessions."""

    ACTIVE = (ImportStatus.QUEUED, ImportStatus.RUNNING)
    OPEN = (ImportStatus.DRAFT, *ACTIVE)

    team = models.ForeignKey(Team, models.CASCADE, related_name="imports")
    source = models.ForeignKey(Source, models.CASCADE, null=True, blank=True, related_name="imports")
    dataset = models.ForeignKey(Dataset, models.CASCADE, null=True, blank=True, related_name="imports")
    file_name = models.CharField(max_length=255)
    size = models.BigIntegerField(default=0, help_text="In bytes, as stored.")
    options = ExactJSONField(default=dict)
    layout = ExactJSONField(default=dict, help_text="The format, and where the header and the data are.")
    status = models.CharField(max_length=10, choices=ImportStatus, default=ImportStatus.DRAFT)

    read_bytes = models.BigIntegerField(default=0)
    next_line = models.BigIntegerField(default=1, help_text="The number of the file's line at that byte.")
    is_read = models.BooleanField(default=False)
    lines_read = models.BigIntegerField(default=0)
    lines_stored = models.BigIntegerField(default=0)
    cursor = models.BigIntegerField(default=0, help_text="The place of the last line that was stored.")
    busy_until = models.DateTimeField(null=True, blank=True)
    attempts = models.IntegerField(default=0, help_text="Since it last made progress.")

    imported = models.BigIntegerField(default=0, help_text="Rows added, or sessions added or changed.")
    duplicates = models.BigIntegerField(default=0, help_text="Those that were there already.")
    errors = ExactJSONField(default=list, help_text="The first bad lines.")
    error_count = models.BigIntegerField(default=0)
    error = models.TextField(blank=True, help_text="Why it failed.")
    started_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    created_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True, blank=True)

    objects = LockingQuerySet["Import"].as_manager()

    class Meta:
        constraints = [
            models.CheckConstraint(condition=Q(source=None) ^ Q(dataset=None), name="import_has_one_target")
        ]

    def __str__(self) -> str:
        return self.file_name

    def get_absolute_url(self) -> str:
        return reverse("import", args=[self.team.name, self.pk])

    @property
    def target(self) -> Source | Dataset:
        target = self.source or self.dataset
        assert target
        return target

    @property
    def is_active(self) -> bool:
        return self.status in self.ACTIVE

    @property
    def percent(self) -> int:
        """Reading is the first half of the work, and storing the second."""
        if self.status == ImportStatus.COMPLETED:
            return 100
        if self.is_read:
            return 50 + 50 * self.lines_stored // max(self.lines_read, 1)
        return min(50 * self.read_bytes // max(self.size, 1), 50)


class ImportChunk(models.Model):
    """A part of an uploaded file. Any worker on any machine can read it."""

    file = models.ForeignKey(Import, models.CASCADE, related_name="chunks", db_index=False)
    number = models.IntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["file", "number"], name="chunk_number")]

    def __str__(self) -> str:
        return f"Chunk {self.number} of import {self.file_id}"


class ImportLine(models.Model):
    """A good line, read and waiting. Here lines find their like, however far apart they are in the file."""

    file = models.ForeignKey(Import, models.CASCADE, related_name="lines", **UNCHECKED)
    place = models.BigIntegerField(help_text="Among the file's good lines.")
    number = models.BigIntegerField(help_text="As an editor shows it.")
    group = models.UUIDField(help_text="A hash of the import and the line's id, or else its content.")
    rank = models.BigIntegerField(help_text="How many of its group came before it.")
    is_part = models.BooleanField(help_text="The lines of its group make up one session.")
    size = models.BigIntegerField()
    data = models.BinaryField()

    class Meta:
        indexes = [
            models.Index(fields=["file", "place"], name="line_by_place"),
            models.Index(fields=["group", "rank"], name="line_by_group"),
        ]

    def __str__(self) -> str:
        return f"Line {self.number} of import {self.file_id}"
