"""Brings a dataset up to date with some sessions, for one rule."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from autopop import bulk
from autopop.bulk import Record
from autopop.datasets import rows
from autopop.datasets.append import append, is_stale
from autopop.models import DatasetIngestionEntry, Mode, Origin, Row, RowState, Rule, Session
from autopop.rules import selection
from autopop.rules.units import Unit, units_of


@dataclass
class Taken:
    matched: int = 0
    added: int = 0
    refreshed: int = 0
    # Sessions to read again: they did not fit, or got more messages while they were being read.
    unfinished: list[Record] = field(default_factory=list)


def take(rule: Rule, sessions: Sequence[Record], *, now: datetime) -> Taken:
    """Add what matches, and refresh or retire rows whose messages changed. The caller locks the rule."""
    if not sessions:
        return Taken()
    units = units_of(sessions, mode=rule.mode)
    matched = {unit for unit in selection.matching(rule, units) if selection.is_sampled(rule, unit)}
    known = _known_rows(rule, units)

    def needs_cells(unit: Unit) -> bool:
        if (row := known.get(unit.identity)) is None:
            return unit in matched
        is_wanted = unit in matched or row["rule_id"] == rule.pk
        return is_wanted and is_stale(row, rule_id=rule.pk, revision=unit.revision)

    needed = [unit for unit in units if needs_cells(unit)]
    cases = selection.cases(rule, needed)
    moving = _moving(sessions)
    unfinished = moving | {unit.session["id"]: unit.session for unit in needed if unit not in cases}
    units = [unit for unit in units if unit.session["id"] not in moving]
    row_ids = {unit: known[unit.identity]["id"] for unit in units if unit.identity in known}
    taken = Taken(matched=len(matched.intersection(units)), unfinished=list(unfinished.values()))

    added: set[int] = set()
    if fresh := [unit for unit in units if unit in cases]:
        appended = append(
            dataset_id=rule.dataset_id, cases=[cases[u] for u in fresh], origin=Origin.RULE, rule_id=rule.pk
        )
        row_ids.update(zip(fresh, appended.row_ids, strict=True))
        added = set(appended.added)
        taken.added, taken.refreshed = len(added), len(appended.revised)
    if rule.mode == Mode.MESSAGE:
        taken.refreshed += _retire_vanished(rule, units, known)
    _add_entries(rule, {unit: pk for unit, pk in row_ids.items() if unit in matched}, added=added, now=now)
    return taken


def _known_rows(rule: Rule, units: Sequence[Unit]) -> dict[UUID | None, Record]:
    if not units:
        return {}
    found = Row.objects.filter(
        dataset_id__unindexed=rule.dataset_id, session_id__among={u.session["id"] for u in units}
    )
    if rule.mode == Mode.MESSAGE:
        found = found.filter(turn__gte=min(unit.turn or 0 for unit in units))
    columns = ("id", "identity", "state", "edited", "rule_id", "session_id", "turn", "source_revision")
    return {row["identity"]: dict(row) for row in found.values(*columns)}


def _moving(sessions: Sequence[Record]) -> dict[int, Record]:
    by_id = {session["id"]: session for session in sessions}
    revisions = Session.objects.filter(pk__among=by_id).values_list("id", "messages_revision")
    return {pk: by_id[pk] for pk, revision in revisions if revision != by_id[pk]["messages_revision"]}


def _retire_vanished(rule: Rule, units: Sequence[Unit], known: dict[UUID | None, Record]) -> int:
    now_there = {(unit.session["id"], unit.turn): unit for unit in units}
    vanished: dict[int, list[int]] = {}
    for row in known.values():
        unit = now_there.get((row["session_id"], row["turn"]))
        if unit and unit.identity != row["identity"] and row["state"] == RowState.CURRENT:
            vanished.setdefault(unit.revision, []).append(row["id"])
    return sum(
        rows.remove(
            dataset_id=rule.dataset_id,
            # Another rule may have read a later state, in which the turn is back.
            rows=Row.objects.filter(pk__among=row_ids, edited=False, source_revision__lt=revision),
            state=RowState.RETIRED,
            source_revision=revision,
        )
        for revision, row_ids in vanished.items()
    )


def _add_entries(rule: Rule, row_ids: dict[Unit, int], *, added: set[int], now: datetime) -> None:
    entered = set()
    if older := [row_id for row_id in row_ids.values() if row_id not in added]:
        entered = set(rule.entries.filter(row_id__among=older).values_list("row", flat=True))
    entries = [
        {
            "rule_id": rule.pk,
            "row_id": row_id,
            "source_session_id": unit.session["id"],
            "source_message_id": unit.message_id,
            "created_at": now,
        }
        for unit, row_id in row_ids.items()
        if row_id not in entered
    ]
    bulk.insert(DatasetIngestionEntry, entries)
