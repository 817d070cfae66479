"""Brings a dataset up to date with some sessions, for one rule."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from autopop.datasets import rows
from autopop.datasets.append import append, find_duplicates, is_stale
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
from autopop.rules import documents, orphans, selection, skipped_items, whole_history
from autopop.rules.selection import TrafficItem, load_items


@dataclass
class BatchResult:
    counts: dict[str, int] = field(default_factory=dict)  # the fields of Progress
    # Sessions to read again, by id.
    moving: dict[int, Record] = field(default_factory=dict)  # they changed, or went, while being read
    unfit: dict[int, Record] = field(default_factory=dict)  # their rows were too much for one batch
    capped: dict[int, Record] = field(default_factory=dict)


def ingest_batch(
    rule: Rule,
    sessions: Sequence[Record],
    *,
    now: datetime,
    room: int | None = None,
    choose: Callable[[Rule, Sequence[TrafficItem]], list[TrafficItem]] = selection.wanted,
) -> BatchResult:
    """Add what is chosen, up to `room` rows, and refresh or retire rows whose messages changed.

    The caller locks the rule. One that is not saved stands for a person's pick, and leaves no entries.
    """
    if not sessions:
        return BatchResult()
    prefer_indexes()
    items = load_items(sessions, mode=rule.mode)
    wanted = set(choose(rule, items))
    orphans.reconcile(rule.dataset_id, items)
    known = selection.known_rows(rule, items)
    new, stale = _needing_cells(rule, items, wanted, known)
    needed = [item for item in items if item in stale or (item in new and room != 0)]
    cases, unreadable = documents.make_cases(rule, needed)

    # Locked before the last look at the sessions, so that none can move or be erased before we commit,
    # and so that racing rules cannot each add the same cells.
    dataset = Dataset.objects.locked().get(pk=rule.dataset_id) if cases else None
    if dataset:
        whole_history.attach(rule, dataset, cases)
    taken = BatchResult(moving=_moving(sessions))
    taken.unfit = _sessions(item for item in needed if item not in cases and item not in unreadable)
    items = [item for item in items if item.session["id"] not in taken.moving]
    fresh = [item for item in items if item in cases and item in new]
    twins = find_duplicates(dataset, {u: cases[u] for u in fresh}) if dataset and rule.skip_duplicates else {}
    admitted = set([item for item in fresh if item not in twins][:room])
    appending = [item for item in items if item in admitted or (item in cases and item in stale)]

    row_ids = {item: known[item.identity]["id"] for item in items if item.identity in known}
    added: set[int] = set()
    superseded = _retire_vanished(rule, items, known) if rule.mode == Mode.MESSAGE else []
    if appending:
        origin = RowOrigin.RULE if rule.pk else RowOrigin.PICKED
        chosen = [cases[item] for item in appending]
        appended = append(dataset_id=rule.dataset_id, cases=chosen, origin=origin, rule_id=rule.pk)
        row_ids.update(zip(appending, appended.row_ids, strict=True))
        added = set(appended.added)
        superseded += appended.revised
    originals = {item: twin if isinstance(twin, int) else row_ids.get(twin) for item, twin in twins.items()}
    duplicates = {item: row_id for item, row_id in originals.items() if row_id}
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
        "matched": sum(item in wanted and item.session["id"] not in taken.unfit for item in items),
        "added": len(added),
        "refreshed": len(superseded),
        "duplicates": len(duplicates),
        "skipped": len(unreadable),
    }
    return taken


def _needing_cells(
    rule: Rule, items: Sequence[TrafficItem], wanted: set[TrafficItem], known: dict[UUID | None, Record]
) -> tuple[set[TrafficItem], set[TrafficItem]]:
    """Those that have no row yet, and those whose row is this rule's to refresh."""
    new, stale = set(), set()
    for item in items:
        if (row := known.get(item.identity)) is None:
            if item in wanted:
                new.add(item)
        elif is_stale(row, rule_id=rule.pk, revision=item.revision) and (
            item in wanted or (rule.pk and row["rule_id"] == rule.pk)
        ):
            stale.add(item)
    left_out = [
        pair
        for pair in skipped_items.of(rule, list(new)).items()
        if pair[1].state == SkippedItemState.STANDING
    ]
    return new - {item for item, why in left_out if why.revision == item.session["revision"]}, stale


def _sessions(items: Iterable[TrafficItem]) -> dict[int, Record]:
    return {item.session["id"]: item.session for item in items}


def _moving(sessions: Sequence[Record]) -> dict[int, Record]:
    by_id = {session["id"]: session for session in sessions}
    revisions = dict(Session.objects.filter(pk__among=by_id).values_list("id", "messages_revision"))
    return {pk: session for pk, session in by_id.items() if revisions.get(pk) != session["messages_revision"]}


def _retire_vanished(rule: Rule, items: Sequence[TrafficItem], known: dict[UUID | None, Record]) -> list[int]:
    now_there = {(item.session["id"], item.turn): item for item in items}
    vanished: dict[int, list[int]] = {}
    for row in known.values():
        item = now_there.get((row["session_id"], row["turn"]))
        if (
            item
            and item.identity != row["identity"]
            and row["state"] == RowState.CURRENT
            and not row["edited"]
        ):
            vanished.setdefault(item.revision, []).append(row["id"])
    for revision, row_ids in vanished.items():
        rows.remove(
            dataset_id=rule.dataset_id,
            # Another rule may have read a later state, in which the turn is back.
            rows=Row.objects.filter(pk__among=row_ids, edited=False, source_revision__lt=revision),
            state=RowState.RETIRED,
            source_revision=revision,
        )
    return [row_id for row_ids in vanished.values() for row_id in row_ids]


def _add_entries(rule: Rule, row_ids: dict[TrafficItem, int], *, added: set[int], now: datetime) -> None:
    entered = set()
    if older := [row_id for row_id in row_ids.values() if row_id not in added]:
        entered = set(rule.entries.filter(row_id__among=older).values_list("row", flat=True))
    entries = [
        {
            "rule_id": rule.pk,
            "row_id": row_id,
            "source_session_id": item.session["id"],
            "source_message_id": item.message_id,
            "created_at": now,
        }
        for item, row_id in row_ids.items()
        if row_id not in entered
    ]
    bulk.insert(DatasetIngestionEntry, entries)
