"""Sources, and the sessions, messages and shared texts that they hold."""

from collections.abc import Iterable
from typing import Any, Self

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import OuterRef, Q, Subquery
from django.db.models.functions import Coalesce
from django.urls import reverse

from autopop import replay_marks
from autopop.models.base import UNCHECKED, ExactJSONField, LockingQuerySet, NamedModel, RecordModel
from autopop.models.teams import Team


class Source(NamedModel):
    """One chatbot or app that sends traffic."""

    NAMING_PROVIDER_KINDS = ("openai", "anthropic")

    team = models.ForeignKey(Team, models.CASCADE, related_name="sources")
    retention_days = models.PositiveIntegerField(
        "keep sessions for, in days",
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(36_500)],
        help_text="From their last message. Empty keeps them for good. Dataset rows always stay.",
    )
    topics = models.BooleanField(
        "find topics", default=False, db_default=False, help_text="Groups sessions by what users came for."
    )
    naming_provider = models.CharField(
        max_length=100,
        blank=True,
        default="",
        db_default="",
        help_text="The name of the provider that names its topics.",
    )
    naming_model = models.CharField(max_length=200, blank=True, default="", db_default="")
    has_tombstones = models.BooleanField(default=False, editable=False)
    revision = models.BigIntegerField(default=0, editable=False)
    revised_at = models.DateTimeField(null=True, blank=True, editable=False)
    session_count = models.BigIntegerField(default=0, editable=False)
    message_count = models.BigIntegerField(default=0, editable=False)
    last_received_at = models.DateTimeField(null=True, blank=True, editable=False)

    objects = LockingQuerySet["Source"].as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["team", "name"], name="source_name")]

    def get_absolute_url(self) -> str:
        return reverse("source", args=[self.team.name, self.name])

    @property
    def naming(self) -> tuple[str, str]:
        return self.naming_provider, self.naming_model


class SessionQuerySet(models.QuerySet["Session"]):
    def with_external_ids(self, ids: Iterable[str], *, source_id: int) -> Self:
        """Looks the sessions up by their ids. The planner might otherwise read the whole source."""
        return self.filter(external_id__among=ids, source_id__unindexed=source_id)


class Session(models.Model):
    """One conversation."""

    source = models.ForeignKey(Source, models.DO_NOTHING, related_name="sessions", **UNCHECKED)
    external_id = models.TextField()
    user = models.TextField(blank=True)
    # Users that the session had before `user` was replaced. Erasing one of them erases the session.
    former_users = ArrayField(models.TextField(), db_default=[], blank=True)
    tags = ArrayField(models.TextField(), db_default=[], blank=True)
    # Maps each tag that only tag rules have set to the results that set it.
    rule_tags = models.JSONField(null=True, blank=True)
    metadata = models.JSONField(blank=True)
    feedback = models.JSONField(
        db_default=[], blank=True, help_text="Thumbs, ratings and comments from end users."
    )
    started_at = models.DateTimeField()
    ended = models.BooleanField()
    # Its narrow topic, which is never a merged or retired one.
    topic = models.ForeignKey(
        "Topic", models.DO_NOTHING, related_name="sessions", null=True, blank=True, **UNCHECKED
    )

    # These leave out retired messages. `size` is roughly the session's bytes, and is used to bound batches.
    message_count = models.IntegerField()
    turn_count = models.IntegerField()
    size = models.BigIntegerField()

    # The source's revision at the last change of any kind, at the last change to the messages, and at the
    # last change to the properties (user, tags, metadata, feedback and start).
    revision = models.BigIntegerField()
    messages_revision = models.BigIntegerField()
    properties_revision = models.BigIntegerField()
    messages_changed_at = models.DateTimeField()

    # Digests by which retries are recognised: of transcripts that came with their middle trimmed, and of the
    # properties that came with the current transcript.
    trimmed_transcripts = ArrayField(models.BigIntegerField(), db_default=[], blank=True)
    sent_properties = ArrayField(models.BigIntegerField(), db_default=[], blank=True)
    # Whether the client sends earlier turns again with each new one. It is null until a request shows that.
    resends_history = models.BooleanField(null=True, blank=True)
    # Digests of turns that appear in the history of a trace, but whose own trace has not arrived.
    awaited_turns = ArrayField(models.BigIntegerField(), db_default=[], blank=True)

    objects = SessionQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["external_id", "source"], name="session_once")]
        indexes = [
            models.Index(fields=["source", "revision", "id"], name="session_by_revision"),
            models.Index(fields=["source", "started_at", "id"], name="session_by_start"),
            models.Index(
                fields=["topic", "started_at"], condition=Q(topic__isnull=False), name="session_by_topic"
            ),
        ]

    def __str__(self) -> str:
        return self.external_id

    def get_absolute_url(self) -> str:
        return reverse("session", args=[self.source.team.name, self.source.name, self.pk])

    @property
    def is_replayed(self) -> bool:
        return replay_marks.is_marked(self.external_id)

    def transcript(self) -> models.QuerySet["Message"]:
        return self.messages.filter(retired=False).annotate(content=message_content()).order_by("position")


def references_index(name: str) -> GinIndex:
    """Index what refers to a text. Every look-up scans the index's pending list, so that is kept short."""
    return GinIndex(fields=["refs"], condition=Q(refs__isnull=False), gin_pending_list_limit=64, name=name)


class Text(RecordModel):
    """A text that a source stores once, for all the messages and spans that hold it."""

    source = models.ForeignKey(Source, models.DO_NOTHING, related_name="texts", **UNCHECKED)
    digest = models.BigIntegerField()
    content = models.TextField()
    refs = ArrayField(models.BigIntegerField(), null=True, blank=True)  # Digests of the texts it refers to.

    class Meta:
        constraints = [models.UniqueConstraint(fields=["source", "digest"], name="text_once")]
        indexes = [references_index("text_refs")]


def message_content() -> Any:
    """A message's text as an ORM expression, whether it is its own or shared."""
    shared = Text.objects.filter(source=OuterRef("source"), digest=OuterRef("digest"))
    return Coalesce("own_content", Subquery(shared.values("content")))


# The same as `message_content` in SQL, for a message named `m`.
MESSAGE_CONTENT = """coalesce(m.own_content, (
    SELECT content FROM autopop_text WHERE source_id = m.source_id AND digest = m.digest
))"""


class MessageRole(models.TextChoices):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class MessageQuerySet(models.QuerySet["Message"]):
    def open(self) -> Self:
        """The last messages of the turns that an agent is still working on."""
        return self.filter(is_open=True, retired=False)


class Message(RecordModel):
    """A message's role and text never change. It is retired when a regenerated answer takes its position.

    A late span can still update its details, such as its tokens and latency.
    """

    source = models.ForeignKey(Source, models.DO_NOTHING, related_name="messages", **UNCHECKED)
    session = models.ForeignKey(Session, models.CASCADE, related_name="messages", **UNCHECKED)
    position = models.IntegerField()
    turn = models.IntegerField(help_text="Counted from 1. Messages before the first question have 0.")
    starts_turn = models.BooleanField()
    retired = models.BooleanField()
    is_open = models.BooleanField(db_default=False, help_text="An agent is still working on its turn.")
    revision = models.BigIntegerField(help_text="The source's revision when it last changed.")
    digest = models.BigIntegerField(help_text="A hash of the role, content and tool calls.")
    size = models.IntegerField()

    external_id = models.TextField(blank=True)
    role = models.CharField(max_length=10, choices=MessageRole)
    own_content = models.TextField(  # noqa: DJ001
        null=True, blank=True, help_text="Null if its content is the shared text with the same digest."
    )
    tool_calls = ExactJSONField(null=True, blank=True, help_text="In OpenAI's chat form.")
    tool_call_id = models.TextField(blank=True)
    tools = ArrayField(models.TextField(), db_default=[], blank=True, help_text="The names in tool_calls.")
    name = models.TextField(blank=True)
    created_at = models.DateTimeField(help_text="The time by the sender's clock.")
    has_sent_time = models.BooleanField(db_default=False, help_text="Whether the sender gave its time.")
    received_at = models.DateTimeField()
    model = models.TextField(blank=True)
    tokens = models.BigIntegerField(null=True, blank=True, help_text="Input and output together.")
    input_tokens = models.BigIntegerField(null=True, blank=True)
    output_tokens = models.BigIntegerField(null=True, blank=True)
    cost = models.FloatField(null=True, blank=True, help_text="In the installation's currency.")
    latency_ms = models.FloatField(null=True, blank=True)
    error = models.TextField(blank=True)
    tags = ArrayField(models.TextField(), db_default=[], blank=True)
    rule_tags = models.JSONField(null=True, blank=True)  # As on a session, for a turn's first message.
    metadata = models.JSONField(null=True, blank=True)
    context = ExactJSONField(null=True, blank=True)
    trace_id = models.UUIDField(null=True, blank=True, help_text="The trace that it was derived from.")

    objects = MessageQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["session", "turn", "revision"], name="message_by_turn"),
            models.Index(fields=["session", "turn"], condition=Q(role="system"), name="message_system"),
            models.Index(
                fields=["session", "external_id"], condition=~Q(external_id=""), name="message_by_id"
            ),
            models.Index(fields=["digest", "source"], condition=Q(own_content=None), name="message_by_text"),
            models.Index(fields=["session"], condition=Q(is_open=True, retired=False), name="message_open"),
        ]
