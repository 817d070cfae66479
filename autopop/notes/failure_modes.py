"""Creates, renames, merges and deletes failure modes. A rename rewrites the stored filters that name one."""

from collections.abc import Iterable
from dataclasses import replace

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Value
from django.db.models.functions import Lower

from autopop.filters import Condition, syntax
from autopop.filters.values import ListField
from autopop.models import Backfill, FailureMode, FormerFilter, Rule, Team
from autopop.models.base import NAME_TAKEN
from autopop.teams import changes
from autopop.text import jsontext
from autopop.traffic.store import mark_changed

FIELD = "failure_mode"
MAX_NAME_LENGTH = 100
MAX_DESCRIPTION_LENGTH = 10_000
MAX_PER_NOTE = 20


def clean_name(name: str, *, field: str = "name") -> str:
    """Names stand in addresses and in lists with commas, which rules out a few characters."""
    name = " ".join(jsontext.storable(name).split())
    if not name.strip(".") or len(name) > MAX_NAME_LENGTH:
        raise ValidationError({field: f"Give a failure mode a name of 1 to {MAX_NAME_LENGTH} characters."})
    if set(name) & set(',/"') or syntax.ERASED[:-1] in name:
        problem = "A failure mode's name cannot hold a comma, a slash, a double quote or “[erased”."
        raise ValidationError({field: problem})
    return name


def find(team: Team, name: str) -> FailureMode | None:
    """Names are compared without case."""
    modes = team.failure_modes.alias(lower=Lower("name"))
    return modes.filter(lower=Lower(Value(jsontext.storable(name)))).first()


@transaction.atomic
def get_or_create(team: Team, names: Iterable[str]) -> list[FailureMode]:
    """Call it before taking any other lock, because it takes the team's."""
    cleaned = list(dict.fromkeys(clean_name(name, field="failure_modes") for name in names))
    if len(cleaned) > MAX_PER_NOTE:
        raise ValidationError({"failure_modes": f"A note takes up to {MAX_PER_NOTE} failure modes."})
    if cleaned:
        Team.objects.filter(pk=team.pk).lock_all()
    return [find(team, name) or save_failure_mode(FailureMode(team=team, name=name)) for name in cleaned]


@transaction.atomic
def save_failure_mode(mode: FailureMode) -> FailureMode:
    """Create the mode, or save its name and description. Rules that name it follow a rename."""
    Team.objects.filter(pk=mode.team_id).lock_all()
    mode.name, mode.description = clean_name(mode.name), jsontext.storable(mode.description).strip()
    if len(mode.description) > MAX_DESCRIPTION_LENGTH:
        raise ValidationError({"description": f"Give at most {MAX_DESCRIPTION_LENGTH:,} characters."})
    if (other := find(mode.team, mode.name)) and other.pk != mode.pk:
        message = f"The name “{mode.name}” is taken. Choose another."
        raise ValidationError({"name": ValidationError(message, code=NAME_TAKEN)})
    before = changes.stored(mode)
    if before and before["name"] != mode.name:
        if other is None:
            _refuse_if_used(mode.team, mode.name, "and would start to match this mode's notes")
        _rename_in_filters(mode.team, before["name"], mode.name)
    mode.save()
    changes.saved(mode, before)
    return mode


@transaction.atomic
def delete_failure_mode(mode: FailureMode) -> None:
    """Its notes stay. It is refused while a rule names the mode."""
    Team.objects.filter(pk=mode.team_id).lock_all()
    _refuse_if_used(mode.team, mode.name, "and would take other conversations without it")
    mark_changed(mode.notes.values_list("source", "session"))
    changes.deleting(mode)
    mode.delete()


@transaction.atomic
def merge_failure_mode(mode: FailureMode, *, into: FailureMode) -> None:
    """Gives its notes and judges to the other mode, and deletes it. It is refused while a rule names it."""
    Team.objects.filter(pk=mode.team_id).lock_all()
    into.notes.add(*mode.notes.values_list("pk", flat=True))
    into.judge_configs.add(*mode.judge_configs.all())
    delete_failure_mode(mode)


def rules_naming(team: Team, name: str) -> list[Rule]:
    rules = Rule.objects.filter(dataset__team=team, filter__contains=FIELD).select_related("dataset__team")
    return [rule for rule in rules.order_by("pk") if _renamed(rule.filter, name, name) is not None]


def _refuse_if_used(team: Team, name: str, effect: str) -> None:
    if rules := rules_naming(team, name):
        message = f"The rule {rules[0].dataset}/{rules[0]} names “{name}”, {effect}. Edit its filter first."
        raise ValidationError({"name": message})


def _rename_in_filters(team: Team, old: str, new: str) -> None:
    """The filters mean what they meant, so no rule counts this as an edit of its criteria."""
    for rule in Rule.objects.locked().filter(dataset__team=team, filter__contains=FIELD):
        if query := _renamed(rule.filter, old, new):
            Rule.objects.filter(pk=rule.pk).update(filter=query)
            changes.record(rule, "changed", before={"filter": rule.filter}, after={"filter": query})
    for records in (
        FormerFilter.objects.filter(source__team=team),
        Backfill.objects.filter(dataset__team=team),
    ):
        for pk, stored in records.filter(filter__contains=FIELD).values_list("pk", "filter"):
            if query := _renamed(stored, old, new):
                records.filter(pk=pk).update(filter=query)


def _renamed(query: str, old: str, new: str) -> str | None:
    """The filter with the new name, or None if it does not name the old one."""
    conditions, is_named = syntax.parse(query), False
    for index, condition in enumerate(conditions):
        names = _names(condition)
        if old.upper() in map(str.upper, names):
            value = ",".join(new if name.upper() == old.upper() else name for name in names)
            conditions[index], is_named = replace(condition, value=value), True
    return syntax.unparse(conditions) if is_named else None


def _names(condition: Condition) -> list[str]:
    if condition.field != FIELD or condition.operator == "exists":
        return []
    return [condition.value] if condition.operator in ("eq", "ne") else ListField().clean(condition.value)
