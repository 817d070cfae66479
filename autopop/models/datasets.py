"""Datasets, their rows, the versions of those rows, and the stored histories of long conversations."""

from collections.abc import Iterable
from datetime import datetime
from typing import Self
from uuid import UUID

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import F, Q
from django.urls import reverse

from autopop.models.base import (
    UNCHECKED,
    ExactJSONField,
    LockingQuerySet,
    NamedModel,
    RecordModel,
    prefer_indexes,
)
from autopop.models.teams import Team
from autopop.models.traffic import Session
from autopop.text import personal_data


class Mode(models.TextChoices):
    MESSAGE = "message", "A row for each turn"
    SESSION = "session", "A row for each conversation"


class DatasetQuerySet(LockingQuerySet["Dataset"]):
    def lock_for_batch(self) -> Self:
        """Like `locked`, for a transaction that goes on to look up a batch of the dataset's rows by key."""
        prefer_indexes()
        return self.locked()


class Dataset(NamedModel):
    team = models.ForeignKey(Team, models.CASCADE, related_name="datasets")
    mode = models.CharField(max_length=10, choices=Mode, default=Mode.MESSAGE)
    masks = ArrayField(
        models.CharField(max_length=20, choices=list(personal_data.KINDS.items())),
        default=list,
        blank=True,
        help_text="What is masked in each row that is added or changed.",
    )
    columns = ArrayField(models.TextField(), default=list, blank=True, editable=False)
    removed_columns = models.JSONField(
        db_default=[], blank=True, editable=False, help_text="The name, position and time of removal of each."
    )
    row_count = models.BigIntegerField(default=0, editable=False)
    last_number = models.BigIntegerField(
        default=0, editable=False, help_text="The number of its newest row version."
    )
    last_removal = models.BigIntegerField(
        db_default=0, default=0, editable=False, help_text="It goes up whenever rows are deleted or retired."
    )
    has_skipped_items = models.BooleanField(
        db_default=False,
        default=False,
        editable=False,
        help_text="A rule has at some time left out a repeat, or a match whose group was full.",
    )
    review_revision = models.BigIntegerField(
        db_default=0, editable=False, help_text="It goes up whenever one of its reviews changes."
    )

    objects = DatasetQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["team", "name"], name="dataset_name")]

    def get_absolute_url(self) -> str:
        return reverse("dataset", args=[self.team.name, self.name])

    @property
    def item_noun(self) -> str:
        """What each of its rows is made of."""
        return "turn" if self.mode == Mode.MESSAGE else "conversation"

    def columns_since(self, time: datetime) -> list[str]:
        """Returns its columns and those removed since that time, which a run from then may have scored."""
        columns = list(self.columns)
        for removed in reversed(self.removed_columns):
            if removed["at"] >= time.timestamp() and removed["name"] not in columns:
                columns.insert(removed["position"], removed["name"])
        return columns

    def current_rows(self) -> "RowQuerySet":
        return self.rows.filter(state=RowState.CURRENT).order_by("id")


class RowState(models.TextChoices):
    CURRENT = "current"
    RETIRED = "retired"  # Its turn is no longer in the conversation.
    DELETED = "deleted"  # A person deleted it. The record is kept, so that the row never comes back.


class RowOrigin(models.TextChoices):
    RULE = "rule", "Rule"
    API = "api", "API"
    PICKED = "picked", "Picked from sessions"
    MANUAL = "manual", "Added by hand"
    FILE = "file", "Imported from a file"
    COPY = "copy", "Copied from a dataset"


class RowQuerySet(models.QuerySet["Row"]):
    def in_dataset(self, dataset_id: int) -> Self:
        """Narrows a query that another index answers. The planner might otherwise read the whole dataset."""
        return self.filter(dataset_id__unindexed=dataset_id)

    def of_rule(self, rule_id: int) -> Self:
        """Like `in_dataset`, for the rows of a rule."""
        return self.filter(rule_id__unindexed=rule_id)

    def with_identities(self, identities: Iterable[UUID | None]) -> Self:
        """The test for null lets PostgreSQL use the partial index on identities."""
        return self.filter(identity__among=identities, identity__isnull=False)


class RowVersionQuerySet(models.QuerySet["RowVersion"]):
    def current(self) -> Self:
        return self.filter(row__version=F("pk"), row__state=RowState.CURRENT)

    def current_with_digests(self, dataset_id: int, digests: Iterable[UUID]) -> Self:
        """Looks the versions up by digest. The planner might otherwise read the whole dataset."""
        return self.filter(digest__among=digests, dataset_id__unindexed=dataset_id).current()


class Row(RecordModel):
    """The identity and origin of one test case in a dataset. Its cells are in its versions."""

    dataset = models.ForeignKey(Dataset, models.DO_NOTHING, related_name="rows", **UNCHECKED)
    identity = models.UUIDField(null=True, blank=True, help_text="A hash of its source or key.")
    key = models.TextField(blank=True)
    state = models.CharField(max_length=10, choices=RowState)
    edited = models.BooleanField(help_text="A person has edited it, so rules no longer refresh it.")
    version = models.ForeignKey("RowVersion", models.DO_NOTHING, related_name="+", **UNCHECKED)
    occurred_at = models.DateTimeField(help_text="The conversation's own time, else when it was added.")

    origin = models.CharField(max_length=10, choices=RowOrigin)
    rule = models.ForeignKey(
        "DatasetAutoPopulationRule",
        models.DO_NOTHING,
        null=True,
        blank=True,
        related_name="rows",
        **UNCHECKED,
    )
    session = models.ForeignKey(
        Session, models.SET_NULL, null=True, blank=True, related_name="rows", **UNCHECKED
    )
    turn = models.IntegerField(null=True, blank=True)
    # The next four fields are set when its session is deleted (`datasets/origins.py`). Erasure finds the
    # row by these hashes of the session's id, its users, and those who gave feedback on it.
    session_key = models.UUIDField(null=True, blank=True)
    user_keys = ArrayField(models.UUIDField(), null=True, blank=True)
    feedback_keys = ArrayField(models.UUIDField(), null=True, blank=True)
    # The digests of its deleted messages show whether a new session with the same id is a resend.
    orphan_digests = ArrayField(models.BigIntegerField(), null=True, blank=True)
    former_session = models.TextField(
        db_default="", blank=True, help_text="The id of its deleted session, if a snapshot has to show it."
    )
    copied_from = ArrayField(
        models.BigIntegerField(),
        null=True,
        blank=True,
        help_text="The ids of the rows that it descends from, starting with the first original.",
    )
    is_erased = models.BooleanField(db_default=False)
    redacted_at = models.DateTimeField(null=True, help_text="When an erasure last took text out of it.")
    source_revision = models.BigIntegerField(help_text="The source revision that its cells were made from.")

    objects = RowQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["identity", "dataset"], condition=Q(identity__isnull=False), name="row_once"
            )
        ]
        indexes = [
            models.Index(fields=["dataset", "id"], name="row_by_dataset"),
            models.Index(
                fields=["session_key"], condition=Q(session_key__isnull=False), name="row_by_subject"
            ),
            models.Index(fields=["identity"], condition=Q(orphan_digests__isnull=False), name="row_orphan"),
            models.Index(fields=["session", "turn"], condition=Q(session__isnull=False), name="row_by_turn"),
            GinIndex(fields=["copied_from"], condition=Q(copied_from__isnull=False), name="row_copy"),
        ]

    def get_absolute_url(self) -> str:
        return reverse("row", args=[self.dataset.team.name, self.dataset.name, self.pk])


class RowVersion(RecordModel):
    """A row's cells at one time. It never changes, so an old run shows exactly what it saw."""

    dataset = models.ForeignKey(Dataset, models.DO_NOTHING, related_name="versions", **UNCHECKED)
    row = models.ForeignKey(Row, models.DO_NOTHING, related_name="versions", **UNCHECKED)
    number = models.BigIntegerField(help_text="Versions are numbered across the dataset, in commit order.")
    removal = models.BigIntegerField(
        null=True, blank=True, help_text="If the row was removed at this version, the number of that removal."
    )
    edited = models.BooleanField(db_default=False, help_text="A person had edited the row by then.")
    cells = ExactJSONField()
    digest = models.UUIDField(help_text="A hash of the cells.")
    size = models.BigIntegerField(help_text="The size of the cells in bytes.")
    history = models.ForeignKey(
        "HistoryTurn",
        models.DO_NOTHING,
        null=True,
        blank=True,
        related_name="+",
        help_text="The last turn of its whole history, if that is longer than its cells hold.",
        **UNCHECKED,
    )
    history_columns = ExactJSONField(
        null=True,
        blank=True,
        help_text="The columns that hold only the end of its history, and the paths that fill them.",
    )
    created_at = models.DateTimeField()

    objects = RowVersionQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["dataset", "number"], name="version_number")]
        indexes = [
            models.Index(fields=["row"], name="version_by_row"),
            models.Index(fields=["digest"], name="version_by_digest"),
            models.Index(fields=["history"], condition=Q(history__isnull=False), name="version_by_history"),
            models.Index(
                fields=["dataset", "removal"], condition=Q(removal__isnull=False), name="version_removed"
            ),
        ]


class RowVector(RecordModel):
    """What is compared of a current row's cells, to find similar rows. `text/similarity.py` explains it."""

    dataset = models.ForeignKey(Dataset, models.DO_NOTHING, related_name="vectors", **UNCHECKED)
    row = models.ForeignKey(Row, models.DO_NOTHING, related_name="+", **UNCHECKED)
    method = models.UUIDField(help_text="A hash of the model's name and the compared columns.")
    words = models.BigIntegerField()
    shape = models.BigIntegerField()
    passages = models.IntegerField()
    vectors = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["row", "method"], name="row_vector_once")]
        indexes = [models.Index(fields=["dataset"], name="vector_by_dataset")]


class HistoryTurn(RecordModel):
    """An earlier turn of a long conversation, which a dataset stores once for all the rows that follow it."""

    dataset = models.ForeignKey(Dataset, models.DO_NOTHING, related_name="history_turns", **UNCHECKED)
    previous = models.ForeignKey(
        "self", models.DO_NOTHING, null=True, blank=True, related_name="+", **UNCHECKED
    )
    messages = ExactJSONField()
    masks = ArrayField(models.CharField(max_length=20), db_default=[], blank=True)
    total_size = models.BigIntegerField(
        help_text="An estimate of its whole chain's size in memory, in bytes."
    )
    # These are not foreign keys, because the turn stays when its session and messages are deleted.
    session_pk = models.BigIntegerField()
    next_message_pk = models.BigIntegerField(help_text="The id of the message that starts the next turn.")

    class Meta:
        indexes = [
            models.Index(fields=["dataset", "session_pk", "next_message_pk"], name="history_by_session")
        ]
