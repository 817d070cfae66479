"""Deciding which teams have a flag. Nothing caches flags, so a change reaches every process at once."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction

from autopop.models import Flag, Team
from autopop.teams import audit

MAX_PERCENT = Decimal("99.9")


@transaction.atomic
def set_flag(
    name: str, *, everyone: bool | None = None, percent: Decimal | None = None, teams: Collection[int] = ()
) -> None:
    """Unless `everyone` decides, it is on for a stable `percent` of teams and for those with these ids."""
    if percent is not None and not 0 <= percent <= MAX_PERCENT:
        raise ValidationError({"percent": f"Give a number from 0 to {MAX_PERCENT}."})
    flag = _locked(name)
    before, had = _settings(flag), teams_with(flag)
    flag.everyone, flag.percent = everyone, percent or None
    flag.save()
    flag.teams.set(teams)
    audit.record(None, "flag.changed", name, before=before, after=_settings(flag))
    # Each team's own log shows only whether it now has the flag, and nothing about other teams.
    for team_id in sorted(had ^ teams_with(flag)):
        was_on = team_id in had
        audit.record(team_id, "flag.changed", name, before={"is_on": was_on}, after={"is_on": not was_on})


@transaction.atomic
def switch(name: str, team: Team, *, on: bool) -> None:
    """Switch the flag for one team. It becomes a list of chosen teams, so the others keep what they have."""
    having = teams_with(_locked(name))
    if on != (team.pk in having):
        set_flag(name, teams=having ^ {team.pk})


@transaction.atomic
def choose_by_team(name: str) -> None:
    """Turn the flag into a list of chosen teams: those that have it now."""
    set_flag(name, teams=teams_with(_locked(name)))


def teams_with(flag: Flag) -> set[int]:
    """The ids of the teams that have the flag, whether or not they have its prerequisite."""
    chosen = set(flag.teams.values_list("pk", flat=True))
    return {pk for pk in Team.objects.values_list("pk", flat=True) if flag.is_active_for_team(pk, chosen)}


def mode_of(flag: Flag) -> str:
    if flag.everyone is None:
        return "percent" if flag.percent else "chosen"
    return "everyone" if flag.everyone else "nobody"


def _locked(name: str) -> Flag:
    flag: Flag = Flag.objects.select_for_update(no_key=True).get(name=name)
    return flag


def _settings(flag: Flag) -> dict[str, Any]:
    return {
        "mode": mode_of(flag),
        "percent": float(flag.percent or 0),
        "teams": list(flag.teams.values_list("name", flat=True)),
    }
