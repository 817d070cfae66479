"""Topics, the vectors that they are found from, and the state of the work on each source."""

from datetime import timedelta
from typing import Self

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.urls import reverse

from autopop.models.base import UNCHECKED, LeasedModel, RecordModel
from autopop.models.traffic import Session, Source


class TopicQuerySet(models.QuerySet["Topic"]):
    def current(self) -> Self:
        return self.filter(merged_into=None, is_retired=False)


class Topic(models.Model):
    """A broad topic has no parent. A narrow one always has, and only narrow ones have sessions.

    Whoever changes topics locks their source. A merge joins two topics of one level: it sets `merged_into`,
    which always names an unmerged topic, and moves the sessions or the children there.
    """

    source = models.ForeignKey(Source, models.CASCADE, related_name="topic_set")
    parent = models.ForeignKey("self", models.CASCADE, related_name="children", null=True, blank=True)
    name = models.CharField(max_length=100)
    is_named_by_person = models.BooleanField(default=False)
    is_named_by_provider = models.BooleanField(default=False)
    merged_into = models.ForeignKey("self", models.CASCADE, related_name="merged", null=True, blank=True)
    is_retired = models.BooleanField(
        default=False, help_text="Regrouping no longer finds it. It is kept because filters may name it."
    )
    created_at = models.DateTimeField(db_default=Now(), editable=False)
    # A new session joins the narrow topic with the nearest centre, if it is at least this similar to it.
    centre = models.BinaryField(null=True)
    min_similarity = models.FloatField(default=1, editable=False)

    objects = TopicQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("topic", args=[self.source.team.name, self.source.name, self.pk])


class SessionVector(RecordModel):
    """The embedding of a session's opening user turns."""

    session = models.OneToOneField(Session, models.CASCADE, related_name="vector", db_constraint=False)
    source = models.ForeignKey(Source, models.DO_NOTHING, related_name="vectors", **UNCHECKED)
    digest = models.BigIntegerField(help_text="A hash of the text that was embedded.")
    vector = models.BinaryField(null=True, help_text="Null if the model cannot read the text.")
    # This is the topic as it was found, while `Session.topic` follows merges.
    found_topic = models.ForeignKey(
        Topic, models.DO_NOTHING, related_name="+", null=True, blank=True, **UNCHECKED
    )
    similarity = models.FloatField(default=0, help_text="To the centre of its topic.")

    class Meta:
        indexes = [
            models.Index(fields=["source", "session"], name="vector_by_source"),
            models.Index(
                fields=["found_topic", "-similarity"],
                condition=Q(found_topic__isnull=False),
                name="vector_by_topic",
            ),
        ]


class TopicStatus(models.TextChoices):
    OFF = "off"
    WORKING = "working"
    READY = "ready"
    FAILED = "failed"


class TopicJob(LeasedModel):
    """How far a source's topics have got. It exists once `Source.topics` has been switched on."""

    LEASE_TIME = timedelta(minutes=1)
    REGROUP_SHARE, REGROUP_COUNT = 0.02, 5  # Topics are found again soon once both of these have changed.

    source = models.OneToOneField(Source, models.CASCADE, related_name="topic_job")
    progress = models.TextField(blank=True, help_text="What the worker is doing, for people to read.")
    error = models.TextField(blank=True)
    retry_at = models.DateTimeField(null=True, blank=True)
    model = models.TextField(blank=True, help_text="The model that made the vectors.")
    # The last `(revision, session id)` that was read, and the revision up to which everything has been.
    cursor_revision = models.BigIntegerField(default=0)
    cursor_session = models.BigIntegerField(default=0)
    caught_up_revision = models.BigIntegerField(default=-1)
    mean = models.BinaryField(null=True, help_text="Of the vectors at the last grouping.")
    first_grouped_at = models.DateTimeField(null=True, blank=True, help_text="Later topics are new ones.")
    grouped_at = models.DateTimeField(null=True, blank=True)
    grouped_count = models.BigIntegerField(default=0, help_text="Vectors at the last grouping.")
    changed_count = models.BigIntegerField(default=0, help_text="Vectors made or deleted since then.")
    is_grouping_due = models.BooleanField(default=True)
    reassigned_to = models.BigIntegerField(
        null=True, blank=True, help_text="After a grouping, the last session that has been assigned again."
    )
    naming_error = models.TextField(blank=True, help_text="Why the naming provider gave no names.")
    naming_at = models.DateTimeField(null=True, blank=True, help_text="It is not called again before this.")

    @property
    def needs_grouping(self) -> bool:
        enough = max(self.REGROUP_COUNT, self.REGROUP_SHARE * self.grouped_count)
        return self.is_grouping_due or self.changed_count >= enough
