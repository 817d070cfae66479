from django.core.exceptions import ValidationError

from autopop.models import (
    Dataset,
)
from autopop.teams.naming import save_in_team


def save_dataset(dataset: Dataset) -> Dataset:
    if dataset.pk and not Dataset.objects.filter(pk=dataset.pk, mode=dataset.mode).exists():
        raise ValidationError({"mode": "A dataset's mode cannot change. Make another dataset."})
    save_in_team(dataset, fields=["name", "masks"])
    return dataset
