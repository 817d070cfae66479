"""Saves settings under the right lock, so that two edits at once cannot undo each other."""

from collections.abc import Sequence
from typing import Any

from django.db import connection, transaction
from django.db.models import Model

from autopop.models import Channel, Dataset, EvaluationConfig, Provider, Rule, ScoreMonitor, Source, Team
from autopop.models.base import M
from autopop.teams import changes


def locked(instance: M) -> M:
    """Lock out other edits until the transaction ends, and read it again. Raises DoesNotExist if deleted."""
    # Each case takes the lock that saving the instance would take first, so locks are taken in order.
    match instance:
        case Rule() | Team():
            type(instance).objects.lock(instance.pk)
        case EvaluationConfig():
            Dataset.objects.lock(instance.dataset_id)
        case ScoreMonitor():
            config = EvaluationConfig.with_deleted.locked().get(pk=instance.config_id)
            monitor: Any = config.monitors.filter(evaluator=instance.evaluator).first()
            return monitor or instance  # A monitor with the default settings may not be stored yet.
        case Provider() | Channel():
            # Saving these waits for DNS, so it must not hold the team's lock, which outside calls need.
            with connection.cursor() as cursor:
                name = f"{instance._meta.label} {instance.pk}"
                cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])
        case _:
            Team.objects.lock(instance.serializable_value("team"))
    return type(instance)._default_manager.get(pk=instance.pk)


def settings_of(instance: Any) -> dict[str, Any]:
    """The settings that its form can change, without secrets or the state that workers keep."""
    match instance:
        case Team():
            return _fields(instance, "name daily_call_budget daily_cost_budget")
        case ScoreMonitor():
            return _fields(instance, "mode threshold min_rows")
        case Channel():
            address = instance.encrypted_url and changes.hidden(instance.encrypted_url)
            return _fields(instance, "name kinds recipients") | {"address": address}
    return {name: value for name, value in changes.described(instance).items() if name != "is_enabled"}


def _fields(instance: Model, names: str) -> dict[str, Any]:
    return {name: getattr(instance, name) for name in names.split()}


@transaction.atomic
def save_in_team(instance: Source | Dataset, *, fields: Sequence[str]) -> None:
    """Create it, or save just these fields, so that counters that workers keep are not overwritten."""
    Team.objects.lock(instance.team_id)
    if instance.pk:
        type(instance).objects.lock(instance.pk)  # raises DoesNotExist after a racing delete
    instance.validate(among=type(instance).objects.filter(team_id=instance.team_id))
    before = changes.stored(instance)
    instance.save(update_fields=fields if instance.pk else None)
    changes.saved(instance, before)
