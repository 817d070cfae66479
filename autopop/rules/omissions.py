"""The record of what a rule wanted but left out, which explanations read."""

from collections.abc import Mapping, Sequence

from django.db import connection

from autopop import bulk, queue
from autopop.models import Omission, Rule
from autopop.rules.units import Unit

_REOPEN = """
WITH dropped AS (
    DELETE FROM autopop_omission WHERE rule_id + 0 = %(rule)s AND duplicate_of_id = ANY(%(rows)s::bigint[])
    RETURNING session_id, since_revision
)
INSERT INTO autopop_pendingsession AS pending (rule_id, session_id, since_revision, due_at, is_capped)
SELECT %(rule)s, session_id, min(since_revision), now(), false FROM dropped GROUP BY session_id
ON CONFLICT (session_id, rule_id) DO UPDATE
SET since_revision = least(pending.since_revision, excluded.since_revision)
"""


def reopen(rule: Rule, *, row_ids: list[int]) -> None:
    """Have the rule read again what it took for duplicates of these rows, whose cells no longer stand."""
    if rule.skip_duplicates and row_ids:
        with connection.cursor() as cursor:
            cursor.execute(_REOPEN, {"rule": rule.pk, "rows": row_ids})
        queue.wake(queue.RUN_RULE, rule.pk)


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
            "since_revision": unit.revision - 1,
            "duplicate_of_id": duplicates.get(unit),
            "reason": unreadable.get(unit, ""),
        }
        for unit in units
    ]
    bulk.insert(Omission, records)
