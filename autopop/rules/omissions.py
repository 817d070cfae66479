"""The record of what a rule wanted but left out, which explanations read."""

from collections.abc import Mapping, Sequence

from autopop import bulk
from autopop.models import Omission, Rule
from autopop.rules.units import Unit


def of(rule: Rule, units: Sequence[Unit]) -> dict[Unit, Omission]:
    if not rule.pk or not units:
        return {}
    by_place = {(unit.session["id"], unit.turn): unit for unit in units}
    sessions = {session_id for session_id, _ in by_place}
    found = Omission.objects.filter(rule_id__unindexed=rule.pk, session_id__among=sessions)
    return {unit: each for each in found if (unit := by_place.get((each.session_id, each.turn)))}


def record(rule: Rule, *, duplicates: Mapping[Unit, int], unreadable: Mapping[Unit, str]) -> None:
    units = [*duplicates, *unreadable]
    if older := of(rule, units):
        Omission.objects.filter(pk__among=[omission.pk for omission in older.values()]).delete()
    records = [
        {
            "rule_id": rule.pk,
            "session_id": unit.session["id"],
            "turn": unit.turn,
            "revision": unit.session["revision"],
            "duplicate_of_id": duplicates.get(unit),
            "reason": unreadable.get(unit, ""),
        }
        for unit in units
    ]
    bulk.insert(Omission, records)
