"""Evaluators and configs. Deleted ones are only hidden, because runs refer to them."""

from typing import Any, Self
from uuid import UUID

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.db.models.functions import Coalesce, Now
from django.urls import reverse

from autopop.evaluators import KINDS, scores
from autopop.models.base import ExactJSONField, LockingQuerySet, M, NamedModel, RecordModel
from autopop.models.datasets import Dataset
from autopop.models.teams import Team
from autopop.text.hashing import identity_of

NOT_DELETED = Q(deleted_at__isnull=True)
DAY_SECONDS = 24 * 3600


def settings_digest(version_id: int | None, column_mapping: dict[str, str]) -> UUID:
    """Identifies an evaluator version together with a mapping, so that totals can be kept apart by them."""
    return identity_of(version_id, sorted(column_mapping.items()))


class NotDeletedManager(models.Manager[M]):
    def get_queryset(self) -> LockingQuerySet[M]:
        return LockingQuerySet[Any](self.model).filter(NOT_DELETED)


class Evaluator(NamedModel):
    team = models.ForeignKey(Team, models.CASCADE, related_name="evaluators")
    # Null only while the first version is being made.
    current = models.ForeignKey(
        "EvaluatorVersion", models.SET_NULL, null=True, blank=True, related_name="+", editable=False
    )
    # This is not part of a version, because it changes how scores are read and not what they are.
    lower_is_better = models.BooleanField(
        null=True, blank=True, help_text="If unknown, it follows from what the evaluator measures."
    )
    deleted_at = models.DateTimeField(null=True, blank=True, editable=False)

    objects = NotDeletedManager["Evaluator"]()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["team", "name"], condition=NOT_DELETED, name="evaluator_name")
        ]

    def get_absolute_url(self) -> str:
        return reverse("evaluator", args=[self.team.name, self.name])

    @property
    def version(self) -> "EvaluatorVersion":
        assert self.current is not None
        return self.current

    def is_better_when_lower(self, version: "EvaluatorVersion", column_mapping: dict[str, str]) -> bool:
        check = KINDS[version.kind].model_validate(version.settings)
        return scores.lower_is_better(
            check, chosen=self.lower_is_better, name=self.name, columns=column_mapping
        )


class EvaluatorVersion(models.Model):
    evaluator = models.ForeignKey(Evaluator, models.CASCADE, related_name="versions")
    number = models.IntegerField()
    kind = models.CharField(max_length=40)
    settings = ExactJSONField()
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [models.UniqueConstraint(fields=["evaluator", "number"], name="evaluator_version")]

    def __str__(self) -> str:
        return f"{self.evaluator} v{self.number}"


class EvaluationConfig(NamedModel):
    """Says which evaluators score a dataset, and whether new rows are scored automatically."""

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="configs")
    auto_run_on_append = models.BooleanField(default=False)
    debounce_seconds = models.PositiveIntegerField(default=30, validators=[MaxValueValidator(DAY_SECONDS)])
    max_concurrent = models.PositiveIntegerField(
        default=5, validators=[MinValueValidator(1), MaxValueValidator(256)]
    )
    candidate = ExactJSONField(
        null=True, blank=True, editable=False, help_text="The model or bot that its runs replay rows against."
    )
    cursor = models.BigIntegerField(
        default=0, editable=False, help_text="The number of the last row version that an automatic run took."
    )
    consecutive_failure_count = models.IntegerField(default=0, editable=False)
    deleted_at = models.DateTimeField(null=True, blank=True, editable=False)

    objects = NotDeletedManager["EvaluationConfig"]()
    with_deleted = LockingQuerySet["EvaluationConfig"].as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["dataset", "name"], condition=NOT_DELETED, name="config_name")
        ]

    def get_absolute_url(self) -> str:
        return reverse("config", args=[self.dataset.team.name, self.dataset.name, self.name])


class ConfigEvaluatorQuerySet(models.QuerySet["ConfigEvaluator"]):
    def with_versions(self) -> Self:
        """Fetches each one's `version` too. A `Q` can filter by `used_version` and `used_kind`."""
        return self.select_related("evaluator__current", "pinned_version").alias(
            used_version=Coalesce("pinned_version", "evaluator__current"),
            used_kind=Coalesce("pinned_version__kind", "evaluator__current__kind"),
        )


class ConfigEvaluator(RecordModel):
    """A config's use of an evaluator, with the path from which each of its inputs is read."""

    config = models.ForeignKey(EvaluationConfig, models.CASCADE, related_name="evaluators")
    evaluator = models.ForeignKey(Evaluator, models.CASCADE, related_name="uses")
    pinned_version = models.ForeignKey(
        EvaluatorVersion,
        models.CASCADE,
        null=True,
        blank=True,
        related_name="+",
        help_text="Without one, the config follows the evaluator's edits.",
    )
    column_mapping = ExactJSONField()
    unused_mapping = ExactJSONField(
        default=dict, blank=True, help_text="Paths of inputs that the evaluator had, in case they come back."
    )
    tag_rules = ExactJSONField(
        default=list, blank=True, help_text="Which results tag the row's session or turn."
    )

    objects = ConfigEvaluatorQuerySet.as_manager()

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["config", "evaluator"], name="config_evaluator")]

    @property
    def version(self) -> EvaluatorVersion:
        """The version that the config's runs use."""
        version = self.pinned_version or self.evaluator.version
        version.evaluator = self.evaluator  # Otherwise Django would fetch the evaluator again.
        return version

    @property
    def lower_is_better(self) -> bool:
        return self.evaluator.is_better_when_lower(self.version, self.column_mapping)

    @property
    def settings_digest(self) -> UUID:
        return settings_digest(self.pinned_version_id or self.evaluator.current_id, self.column_mapping)
