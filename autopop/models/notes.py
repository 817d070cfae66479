"""What people write about conversations and rows, and the failure modes that they sort it into."""

from typing import Any, Self

from django.db import models
from django.db.models import Count, Q
from django.db.models.functions import Lower, Now
from django.urls import reverse

from autopop.models.base import UNCHECKED, RecordModel
from autopop.models.datasets import Dataset, Row
from autopop.models.evaluation import EvaluationConfig
from autopop.models.reviews import Review
from autopop.models.teams import Team
from autopop.models.traffic import Session, Source
from autopop.text import personal_data

_INDEXED: dict[str, Any] = UNCHECKED | {"db_index": True}


class FailureModeQuerySet(models.QuerySet["FailureMode"]):
    def counted(self) -> Self:
        """Adds `count`, the number of notes that have the mode."""
        return self.annotate(count=Count("notes"))


class FailureMode(models.Model):
    """A named way in which conversations go wrong. It is a tag that a team puts on notes."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="failure_modes", db_index=False)
    name = models.CharField(max_length=100)
    description = models.TextField(blank=True)
    judge_configs = models.ManyToManyField(
        EvaluationConfig, related_name="+", blank=True, help_text="Those of the judges made from it."
    )
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    objects = FailureModeQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint("team", Lower("name"), name="failure_mode_name")]

    def __str__(self) -> str:
        return self.name


class NoteQuerySet(models.QuerySet["Note"]):
    def for_display(self) -> Self:
        """Loads what a note's address and failure modes need."""
        related = self.select_related("team", "source", "dataset").prefetch_related("failure_modes")
        return related.annotate(session_name=models.F("session__external_id"))

    def of_row(self, row: Row) -> Self:
        """The row's own notes and its conversation's. A turn's row leaves out those on other turns."""
        if row.session_id is None:
            return self.filter(row=row)
        in_turn = Q() if row.turn is None else Q(turn=None) | Q(turn=row.turn)
        return self.filter(Q(row=row) | Q(in_turn, session=row.session_id))


# The same as `of_row` in SQL, for a note named `n`. Without the row, it is what a session's turn shows.
NOTE_IN_TURN = "n.session_id = {id} AND coalesce(n.turn = {turn}, true)"
NOTE_OF_ROW = f"(n.row_id = {{row}} OR {NOTE_IN_TURN})"


class Note(RecordModel):
    """A note on a session, on one of its messages (with `position`), or on a row.

    A row's note also names the row's session and turn, for as long as that session is stored. So filters and
    pages find all the notes of a conversation by `session`.
    """

    team = models.ForeignKey(Team, models.CASCADE, related_name="notes", db_index=False)
    source = models.ForeignKey(Source, models.CASCADE, related_name="notes", null=True, blank=True)
    session = models.ForeignKey(
        Session, models.CASCADE, related_name="notes", null=True, blank=True, **_INDEXED
    )
    position = models.IntegerField(help_text="That of the message that it is about.", null=True, blank=True)
    turn = models.IntegerField(help_text="Empty if it is about the whole session.", null=True, blank=True)
    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="notes", null=True, blank=True)
    row = models.ForeignKey(Row, models.DO_NOTHING, related_name="notes", null=True, blank=True, **_INDEXED)
    review = models.ForeignKey(
        Review,
        models.DO_NOTHING,
        related_name="+",
        help_text="The review whose note it is.",
        null=True,
        blank=True,
        **_INDEXED,
    )
    author = models.TextField(blank=True, help_text="A user's name, or a key's.")
    text = models.TextField()
    failure_modes = models.ManyToManyField(FailureMode, related_name="notes", blank=True)
    created_at = models.DateTimeField(db_default=Now(), editable=False)

    objects = NoteQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(fields=["team", "id"], name="note_by_team")]

    def get_absolute_url(self) -> str:
        """The page of the row or session that it is on."""
        if self.dataset:
            page = reverse("row", args=[self.team.name, self.dataset.name, self.row_id])
        else:
            page = reverse("session", args=[self.team.name, str(self.source), self.session_id])
        return f"{page}#note-{self.pk}"

    def masked_for(self, dataset: Dataset) -> Self:
        """Masks its text, without saving it, for a row of this dataset to show."""
        self.text = personal_data.mask(self.text, dataset.masks)
        return self

    @property
    def mode_names(self) -> list[str]:
        return sorted((mode.name for mode in self.failure_modes.all()), key=str.casefold)
