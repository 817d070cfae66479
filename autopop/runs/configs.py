from collections.abc import Sequence

from django.core.exceptions import ValidationError
from django.db import transaction

from autopop import clock, mapping, queue
from autopop.models import ACTIVE_STATUSES, ConfigEvaluator, Dataset, EvaluationConfig, Evaluator
from autopop.runs import lifecycle
from autopop.runs.evaluators import check_of
from autopop.teams import flags

SETTINGS = ["name", "auto_run_on_append", "debounce_seconds", "max_concurrent"]

# An evaluator and its column mapping. Without one, each input reads the column of its own name.
Use = tuple[Evaluator, dict[str, str] | None]


@transaction.atomic
def save_config(config: EvaluationConfig, *, evaluators: Sequence[Use] | None = None) -> EvaluationConfig:
    """Create the config, or save its settings and, if they are given, its evaluators."""
    dataset = Dataset.objects.locked().get(pk=config.dataset_id)
    stored = EvaluationConfig.with_deleted.locked().get(pk=config.pk, deleted_at=None) if config.pk else None
    config.validate(among=dataset.configs)
    fields = list(SETTINGS)
    if stored is None or not stored.auto_run_on_append:
        if config.auto_run_on_append:
            flags.require(flags.AUTO_POPULATE, dataset.team_id)
        config.cursor = dataset.last_number
        fields.append("cursor")
    uses = None if stored and evaluators is None else _checked(evaluators or [], dataset)
    config.save(update_fields=fields if stored else None)
    if uses is not None:
        config.evaluators.all().delete()
        ConfigEvaluator.objects.bulk_create(
            ConfigEvaluator(config=config, evaluator=evaluator, column_mapping=columns)
            for evaluator, columns in uses
        )
    queue.wake(queue.START_DUE_RUNS, dataset.pk)
    return config


@transaction.atomic
def delete_config(config: EvaluationConfig) -> None:
    """Hide it and stop its runs, which stay in the history with their results."""
    list(EvaluationConfig.with_deleted.locked().filter(pk=config.pk))
    config.evaluators.all().delete()
    config.deleted_at, config.auto_run_on_append = clock.now(), False
    config.save(update_fields=["deleted_at", "auto_run_on_append"])
    for run in config.runs.filter(status__in=ACTIVE_STATUSES).order_by("pk"):
        lifecycle.cancel(run)


def _checked(uses: Sequence[Use], dataset: Dataset) -> list[Use]:
    if not uses:
        raise ValidationError({"evaluators": "Choose at least one evaluator."})
    if any(evaluator.team_id != dataset.team_id or evaluator.deleted_at for evaluator, _ in uses):
        raise ValidationError({"evaluators": "Choose from this team's evaluators."})
    if len({evaluator.pk for evaluator, _ in uses}) < len(uses):
        raise ValidationError({"evaluators": "Each evaluator can be in a config only once."})
    return [(evaluator, _checked_mapping(evaluator, columns, dataset)) for evaluator, columns in uses]


def _checked_mapping(
    evaluator: Evaluator, columns: dict[str, str] | None, dataset: Dataset
) -> dict[str, str]:
    def refuse(problem: str) -> ValidationError:
        return ValidationError({"column_mapping": f"{evaluator.name}: {problem}"})

    inputs = check_of(evaluator.version).inputs
    if columns is None:
        return {name: name for name, each in inputs.items() if each.is_required or name in dataset.columns}
    for name, path in columns.items():
        if name not in inputs:
            raise refuse(f"It has no input “{name}”. Its inputs are: {', '.join(inputs)}.")
        try:
            mapping.check(path)
        except mapping.PathError as error:
            raise refuse(f"{name}: {error}") from None
    for name, each in inputs.items():
        if each.is_required and name not in columns:
            raise refuse(f"Map its input “{name}” to a column.")
    return columns
