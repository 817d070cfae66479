from django.core.exceptions import ValidationError
from django.db import transaction

from autopop import clock, filters, limits, mapping, queue
from autopop.datasets.rows import check_column_names
from autopop.models import Dataset, Rule, Source
from autopop.models.rules import DEFAULT_QUIET_SECONDS
from autopop.rules import cells, cursor

SETTINGS = ["name", "source", "filter", "mapping", "is_enabled", "quiet_seconds", "sample_rate"]


@transaction.atomic
def save_rule(rule: Rule) -> Rule:
    """Create the rule, or save its settings. A new rule, like a new filter, affects only the future."""
    stored = Rule.objects.locked().get(pk=rule.pk) if rule.pk else None
    dataset = Dataset.objects.locked().get(pk=rule.dataset_id)
    rule.mode = rule.mode or dataset.mode
    if rule.quiet_seconds is None:
        rule.quiet_seconds = DEFAULT_QUIET_SECONDS[dataset.mode]
    rule.validate(among=dataset.rules)
    _check(rule, dataset)

    fields = list(SETTINGS)
    if stored is None or stored.source_id != rule.source_id:
        cursor.move_to(rule, revision=Source.objects.get(pk=rule.source_id).revision)
        fields += cursor.FIELDS
    rule.save(update_fields=fields if stored else None)
    if stored and stored.source_id != rule.source_id:
        rule.pending.all().delete()
    elif stored and stored.quiet_seconds != rule.quiet_seconds:
        rule.pending.update(due_at=clock.now())
    queue.wake(queue.RUN_RULE, rule.pk)
    return rule


@transaction.atomic
def delete_rule(rule: Rule) -> None:
    """Delete it. The rows that it added stay."""
    list(Rule.objects.locked().filter(pk=rule.pk))
    list(Dataset.objects.locked().filter(pk=rule.dataset_id))
    rule.delete()


def _check(rule: Rule, dataset: Dataset) -> None:
    if rule.source.team_id != dataset.team_id:
        raise ValidationError({"source": "Choose one of this team's sources."})
    if rule.mode != dataset.mode:
        raise ValidationError({"mode": f"The dataset is in {dataset.mode} mode, so its rules must be too."})
    filters.check(rule.filter, mode=rule.mode)
    if not isinstance(rule.mapping, dict) or len(rule.mapping) > limits.MAX_COLUMNS:
        raise ValidationError({"mapping": f"Give an object of up to {limits.MAX_COLUMNS} columns and paths."})
    check_column_names(rule.mapping, field="mapping")
    for column, path in rule.mapping.items():
        try:
            mapping.check(path, fields=cells.FIELDS[rule.mode])
        except mapping.PathError as error:
            raise ValidationError({"mapping": f"{column}: {error}"}) from None
