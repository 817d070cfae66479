"""Brings a dataset up to date with some sessions, for one rule."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from autopop.datasets import rows
from autopop.datasets.append import append, is_stale
from autopop.datasets.duplicates import find_duplicates
from autopop.db import bulk
from autopop.db.bulk import Record
from autopop.models import (
    Dataset,
    DatasetIngestionEntry,
    Mode,
    Row,
    RowOrigin,
    RowState,
    Rule,
    Session,
    SkippedItemState,
)
from autopop.models.base import prefer_indexes
from autopop.rules import outlived, selection, skipped_items, whole_history
from autopop.rules.units import Unit, units_of


@dataclass
class Taken:
    counts: dict[str, int] = field(default_factory=dict)  # the fields of Progress
    # Sessions to read again, by id.
    moving: dict[int, Record] = field(default_factory=dict)  # they changed, or went, while being read
    unfit: dict[int, Record] = field(default_factory=dict)  # their rows were too much for one batch
    capped: dict[int, Record] = field(default_factory=dict)


def take(
    rule: Rule,
    sessions: Sequence[Record],
    *,
    now: datetime,
    room: int | None = None,
    choose: Callable[[Rule, Sequence[Unit]], list[Unit]] = selection.wanted,
) -> Taken:
    """Add what is chosen, up to `room` rows, and refresh or retire rows whose messages changed.

    The caller locks the rule. One that is not saved stands for a person's pick, and leaves no entries.
    """
    if not sessions:
        return Taken()
    prefer_indexes()
    units = units_of(sessions, mode=rule.mode)
    wanted = set(choose(rule, units))
    outlived.meet(rule.dataset_id, units)
    known = selection.known_rows(rule, units)
    new, stale = _needing_cells(rule, units, wanted, known)
    needed = [unit for unit in units if unit in stale or (unit in new and room != 0)]
    cases, unreadable = selection.cases(rule, needed)

    # Locked before the last look at the sessions, so that none can move or be erased before we commit,
    # and so that racing rules cannot each add the same cells.
    dataset = Dataset.objects.locked().get(pk=rule.dataset_id) if cases else None
    if dataset:
        whole_history.attach(rule, dataset, cases)
    taken = Taken(moving=_moving(sessions))
    taken.unfit = _sessions(unit for unit in needed if unit not in cases and unit not in unreadable)
    units = [unit for unit in units if unit.session["id"] not in taken.moving]
    fresh = [unit for unit in units if unit in cases and unit in new]
    twins = find_duplicates(dataset, {u: cases[u] for u in fresh}) if dataset and rule.skip_duplicates else {}
    admitted = set([unit for unit in fresh if unit not in twins][:room])
    appending = [unit for unit in units if unit in admitted or (unit in cases and unit in stale)]

    row_ids = {unit: known[unit.identity]["id"] for unit in units if unit.identity in known}
    added: set[int] = set()
    superseded = _retire_vanished(rule, units, known) if rule.mode == Mode.MESSAGE else []
    if appending:
        origin = RowOrigin.RULE if rule.pk else RowOrigin.PICKED
        chosen = [cases[unit] for unit in appending]
        appended = append(dataset_id=rule.dataset_id, cases=chosen, origin=origin, rule_id=rule.pk)
        row_ids.update(zip(appending, appended.row_ids, strict=True))
        added = set(appended.added)
        superseded += appended.revised
    originals = {unit: twin if isinstance(twin, int) else row_ids.get(twin) for unit, twin in twins.items()}
    duplicates = {unit: row_id for unit, row_id in originals.items() if row_id}
    if len(admitted) == room:
        taken.capped = _sessions(new.difference(admitted, duplicates, unreadable))
    if rule.pk:
        skipped_items.record(rule, duplicates=duplicates, unreadable=unreadable)
        # An original may have been refreshed just above, before its duplicates were recorded.
        if duplicates and superseded:
            skipped_items.mark_outdated(row_ids=superseded)
        _add_entries(rule, {u: pk for u, pk in row_ids.items() if u in wanted}, added=added, now=now)
    taken.counts = {
        "read": len(sessions) - len(taken.moving | taken.unfit),
        "matched": sum(unit in wanted and unit.session["id"] not in taken.unfit for unit in units),
        "added": len(added),
        "refreshed": len(superseded),
        "duplicates": len(duplicates),
        "skipped": len(unreadable),
    }
    return taken


def _needing_cells(
    rule: Rule, units: Sequence[Unit], wanted: set[Unit], known: dict[UUID | None, Record]
) -> tuple[set[Unit], set[Unit]]:
    """Those that have no row yet, and those whose row is this rule's to refresh."""
    new, stale = set(), set()
    for unit in units:
        if (row := known.get(unit.identity)) is None:
            if unit in wanted:
                new.add(unit)
        elif is_stale(row, rule_id=rule.pk, revision=unit.revision) and (
            unit in wanted or (rule.pk and row["rule_id"] == rule.pk)
        ):
            stale.add(unit)
    left_out = [
        pair
        for pair in skipped_items.of(rule, list(new)).items()
        if pair[1].state == SkippedItemState.STANDING
    ]
    return new - {unit for unit, why in left_out if why.revision == unit.session["revision"]}, stale


def _sessions(units: Iterable[Unit]) -> dict[int, Record]:
    return {unit.session["id"]: unit.session for unit in units}


def _moving(sessions: Sequence[Record]) -> dict[int, Record]:
    by_id = {session["id"]: session for session in sessions}
    revisions = dict(Session.objects.filter(pk__among=by_id).values_list("id", "messages_revision"))
    return {pk: session for pk, session in by_id.items() if revisions.get(pk) != session["messages_revision"]}


def _retire_vanished(rule: Rule, units: Sequence[Unit], known: dict[UUID | None, Record]) -> list[int]:
    now_there = {(unit.session["id"], unit.turn): unit for unit in units}
    vanished: dict[int, list[int]] = {}
    for row in known.values():
        unit = now_there.get((row["session_id"], row["turn"]))
        if (
            unit
            and unit.identity != row["identity"]
            and row["state"] == RowState.CURRENT
            and not row["edited"]
        ):
            vanished.setdefault(unit.revision, []).append(row["id"])
    for revision, row_ids in vanished.items():
        rows.remove(
            dataset_id=rule.dataset_id,
            # Another rule may have read a later state, in which the turn is back.
            rows=Row.objects.filter(pk__among=row_ids, edited=False, source_revision__lt=revision),
            state=RowState.RETIRED,
            source_revision=revision,
        )
    return [row_id for row_ids in vanished.values() for row_id in row_ids]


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
