"""Snapshots, which name a dataset as it once stood. Deleted ones are only hidden, as runs refer to them."""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Case, F, OuterRef, QuerySet, Subquery, When
from django.urls import reverse

from autopop.models.base import NamedModel
from autopop.models.datasets import Dataset, Row, RowQuerySet, RowVersion
from autopop.models.evaluation import NOT_DELETED, NotDeletedManager


class Snapshot(NamedModel):
    """A place in a dataset's numbered versions and removals. It copies no rows.

    It holds each row's newest version up to `last_number`, unless a removal up to `last_removal` ended it.
    """

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="snapshots")
    last_number = models.BigIntegerField(editable=False)
    last_removal = models.BigIntegerField(editable=False)
    last_row = models.BigIntegerField(editable=False, help_text="Rows with higher ids need not be read.")
    columns = ArrayField(models.TextField(), blank=True, editable=False)
    row_count = models.BigIntegerField(editable=False, help_text="Only erasure changes it.")
    erased_count = models.BigIntegerField(default=0, editable=False)
    deleted_at = models.DateTimeField(null=True, blank=True, editable=False)

    objects = NotDeletedManager["Snapshot"]()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["dataset", "name"], condition=NOT_DELETED, name="snapshot_name")
        ]

    def get_absolute_url(self) -> str:
        return reverse("snapshot", args=[self.dataset.team.name, self.dataset.name, self.name])

    def get_rows_url(self) -> str:
        return f"{self.dataset.get_absolute_url()}?snapshot={self.name}"

    def rows(self) -> RowQuerySet:
        """Their `version` is today's. `of_version` reads the one that the snapshot holds."""
        then = Row.objects.filter(dataset=self.dataset_id, pk__lte=self.last_row, is_erased=False)
        return then.filter(self.holds()).order_by("id")

    def holds(self) -> Subquery:
        """For a query on rows, whether each was current then. It is null for one that came later."""
        return self._newest(Case(When(removal__lte=self.last_removal, then=False), default=True))

    def of_version(self, field: str = "pk") -> Subquery:
        """For a query on rows, a field of each one's version at that time."""
        return self._newest(F(field))

    def _newest(self, value: Any) -> Subquery:
        # This is a subquery, because for a join PostgreSQL might read every version to fill one page.
        versions: QuerySet[Any] = RowVersion.objects.filter(row=OuterRef("pk"), number__lte=self.last_number)
        return Subquery(versions.order_by("-number").values(value=value)[:1])
