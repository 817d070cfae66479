"""Keeps two changes to one thing's settings from undoing each other."""

from collections.abc import Sequence
from typing import Any, TypeVar

from django.db import connection, transaction
from django.db.models import Model

from autopop.models import Channel, Dataset, EvaluationConfig, Provider, Rule, ScoreMonitor, Source, Team
from autopop.teams import changes

M = TypeVar("M", bound=Model)


def locked(thing: M) -> M:
    """Read it again, and keep other edits out until the transaction ends. It may have been deleted."""
    # Each is the first lock that saving it takes, so the order of locks holds.
    match thing:
        case Rule() | Team():
            type(thing).objects.locked().get(pk=thing.pk)
        case EvaluationConfig():
            Dataset.objects.locked().get(pk=thing.dataset_id)
        case ScoreMonitor():
            config = EvaluationConfig.with_deleted.locked().get(pk=thing.config_id)
            watch: Any = config.monitors.filter(evaluator=thing.evaluator).first()
            return watch or thing  # it is stored only once it is needed
        case Provider() | Channel():
            # Saving these looks up a host, and the team's outside calls must not wait for that.
            with connection.cursor() as cursor:
                name = f"{thing._meta.label} {thing.pk}"
                cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])
        case _:
            Team.objects.locked().get(pk=thing.serializable_value("team"))
    return type(thing)._default_manager.get(pk=thing.pk)


def settings_of(thing: Any) -> dict[str, Any]:
    """What its form can change, with no secret, and nothing that workers keep."""
    match thing:
        case Team():
            return _fields(thing, "name daily_call_budget daily_cost_budget")
        case ScoreMonitor():
            return _fields(thing, "mode threshold min_rows")
        case Channel():
            address = thing.encrypted_url and changes.hidden(thing.encrypted_url)
            return _fields(thing, "name kinds recipients") | {"address": address}
    return {name: value for name, value in changes.described(thing).items() if name != "is_enabled"}


def _fields(thing: Model, names: str) -> dict[str, Any]:
    return {name: getattr(thing, name) for name in names.split()}


@transaction.atomic
def save_in_team(thing: Source | Dataset, *, fields: Sequence[str]) -> None:
    """Create it, or save just these fields, so that counters that workers keep are not overwritten."""
    Team.objects.locked().get(pk=thing.team_id)
    if thing.pk:
        type(thing).objects.locked().get(pk=thing.pk)  # raises DoesNotExist after a racing delete
    thing.validate(among=type(thing).objects.filter(team_id=thing.team_id))
    before = changes.stored(thing)
    thing.save(update_fields=fields if thing.pk else None)
    changes.saved(thing, before)
