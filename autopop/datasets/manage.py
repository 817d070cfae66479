from django.core.exceptions import ValidationError
from django.db import transaction

from autopop.models import (
    Call,
    Dataset,
    EvaluationConfig,
    EvaluationResult,
    Replay,
    Review,
    Row,
    RowVersion,
    ScopedRow,
)
from autopop.rules.manage import let_go_of_rows
from autopop.teams import changes
from autopop.teams.naming import save_in_team
from autopop.upkeep import purging


def save_dataset(dataset: Dataset) -> Dataset:
    if dataset.pk and not Dataset.objects.filter(pk=dataset.pk, mode=dataset.mode).exists():
        raise ValidationError({"mode": "A dataset's mode cannot change. Make another dataset."})
    save_in_team(dataset, fields=["name", "masks"])
    return dataset


@transaction.atomic
def delete_dataset(dataset: Dataset) -> None:
    """Delete it with its rows, rules, configs, runs and results."""
    # The locks wait out every writer, so that none leaves records behind.
    rules = list(dataset.rules.locked())
    list(Dataset.objects.locked().filter(pk=dataset.pk))
    list(EvaluationConfig.with_deleted.locked().filter(dataset=dataset))
    for rule in rules:
        changes.deleting(rule)
    for config in dataset.configs.all():
        changes.deleting(config)
    changes.deleting(dataset)
    for rule in rules:
        let_go_of_rows(rule, rows_stay=False)
    run_ids = list(dataset.runs.values_list("pk", flat=True))
    for start in range(0, len(run_ids), 1000):
        for model in (Call, EvaluationResult, Replay, ScopedRow):
            purging.later(model, run_id__among=run_ids[start : start + 1000])
    purging.later(Review, dataset_id=dataset.pk)
    purging.later(RowVersion, dataset_id=dataset.pk)
    purging.later(Row, dataset_id=dataset.pk)
    dataset.delete()
