"""Saves a dataset's own settings."""

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Count, Max

from autopop.models import Dataset, MaskJob
from autopop.teams.edits import save_in_team


@transaction.atomic
def save_dataset(dataset: Dataset) -> Dataset:
    stored = Dataset.objects.filter(pk=dataset.pk).first() if dataset.pk else None
    if dataset.pk and not (stored and stored.mode == dataset.mode):
        raise ValidationError({"mode": "A dataset's mode cannot change. Make another dataset."})
    save_in_team(dataset, fields=["name", "masks"])
    if stored and set(dataset.masks) - set(stored.masks):
        # Rows that were masked so far lack the new mask, so a running job restarts and a finished one goes.
        jobs = MaskJob.objects.filter(dataset=dataset)
        jobs.filter(finished_at__isnull=False).delete()
        if jobs.exists():
            jobs.update(row_cursor=0, turn_cursor=0, read=0, changed=0, **rows_to_mask(dataset))
    return dataset


def rows_to_mask(dataset: Dataset) -> dict[str, int]:
    """Returns the `last_row` and `total` for a `MaskJob` that starts now."""
    return dataset.rows.aggregate(last_row=Max("pk", default=0), total=Count("pk"))
