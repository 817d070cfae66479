from django.core.exceptions import ValidationError
from django.db import transaction

from autopop.models import Dataset, EvaluationConfig
from autopop.teams.naming import save_in_team


def save_dataset(dataset: Dataset) -> Dataset:
    if dataset.pk and not Dataset.objects.filter(pk=dataset.pk, mode=dataset.mode).exists():
        raise ValidationError({"mode": "A dataset's mode cannot change. Make another dataset."})
    save_in_team(dataset, fields=["name", "masks"])
    return dataset


@transaction.atomic
def delete_dataset(dataset: Dataset) -> None:
    """Delete it with its rows, rules, configs, runs and results."""
    # The locks wait out every writer, so that none leaves records behind.
    list(dataset.rules.locked())
    list(Dataset.objects.locked().filter(pk=dataset.pk))
    list(EvaluationConfig.with_deleted.locked().filter(dataset=dataset))
    dataset.delete()
