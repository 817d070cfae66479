"""Ingests a batch of sessions into a dataset. Rules, backfills and a person's picks all go through here."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

from autopop.datasets import rows
from autopop.datasets.append import append, is_stale
from autopop.datasets.records import RowRecord
from autopop.db import bulk
from autopop.models import (
    Dataset,
    DatasetIngestionEntry,
    Mode,
    Row,
    RowOrigin,
    RowState,
    Rule,
    Session,
)
from autopop.models.base import prefer_indexes
from autopop.rules import documents, orphans, selection, skipped_items, whole_history
from autopop.rules.admission import Admission, admit
from autopop.rules.cursor import SessionToRead
from autopop.rules.selection import TrafficItem, load_items
from autopop.rules.similar import Comparer, NotEmbedded

KnownRows = dict[UUID | None, RowRecord]


@dataclass
class BatchResult:
    counts: dict[str, int] = field(default_factory=dict)  # Keyed by the fields of `IngestionCounts`.
    # These three hold the sessions that must be read again, by id.
    changed: dict[int, SessionToRead] = field(default_factory=dict)  # They changed while being read.
    oversize: dict[int, SessionToRead] = field(default_factory=dict)  # Their rows did not fit the batch.
    capped: dict[int, SessionToRead] = field(default_factory=dict)
    unreached: Sequence[SessionToRead] = ()  # The last sessions, for which a slow filter left no time.


def ingest_batch(
    rule: Rule,
    sessions: Sequence[SessionToRead],
    *,
    now: datetime,
    max_new_rows: int | None = None,
    choose: Callable[[Rule, Sequence[TrafficItem]], list[TrafficItem]] = selection.wanted,
    comparer: Comparer | None = None,
) -> BatchResult:
    """Add rows for the items that `choose` selects, and refresh or retire rows whose messages changed.

    The caller locks the rule. An unsaved rule stands for a person's pick, and records no ingestion entries.
    For `comparer`, see `similar`.
    """
    if not sessions:
        return BatchResult()
    prefer_indexes()  # Every query below looks up a batch of keys in a table that is filling.
    items: list[TrafficItem] = []
    wanted: set[TrafficItem] = set()
    reached = 0
    for part in selection.one_slice(rule, sessions):
        loaded = load_items(part, mode=rule.mode)
        items += loaded
        wanted.update(choose(rule, loaded))
        reached += len(part)
    sessions, unreached = sessions[:reached], sessions[reached:]
    orphans.reconcile(rule.dataset_id, items)
    known = selection.known_rows(rule, items)
    new, stale = _needing_cells(rule, items, wanted, known)
    skips = skipped_items.of(rule, [*new, *stale])
    # A skipped item is not tried again until its session, or the row that it repeats, changes.
    new -= {item for item, skip in skips.items() if skipped_items.is_standing(skip, item)}
    needed = [item for item in items if item in stale or (item in new and max_new_rows != 0)]
    inputs, unreadable = documents.map_items(rule, needed)
    candidates = {item: each for item, each in inputs.items() if item in new}
    if not (rule.skip_similar and candidates):
        comparer = None
    elif comparer is None:
        raise NotEmbedded(Comparer(rule, candidates))
    else:
        embedded = comparer.select(rule, candidates)
        inputs = {item: each for item, each in inputs.items() if item in embedded or item not in candidates}

    # The dataset is locked before the sessions are checked again. So none can be merged or erased before
    # this commits, and two racing rules cannot both add the same cells.
    dataset = Dataset.objects.locked().get(pk=rule.dataset_id) if inputs else None
    if dataset:
        whole_history.attach(rule, dataset, inputs)
    if dataset and (rule.skip_similar or rule.max_per_group):
        # Another rule may have just added one of these items, whose own row must not keep it out.
        known = selection.known_rows(rule, items)
        new = {item for item in new if item.identity not in known}
    result = BatchResult(changed=_changed_meanwhile(sessions), unreached=unreached)
    result.oversize = _sessions(item for item in needed if item not in inputs and item not in unreadable)
    items = [item for item in items if item.session["id"] not in result.changed]
    # A replaced row is retired first, so that it does not keep out the turn that replaces it.
    retired = _retire_replaced(rule, items, known) if rule.mode == Mode.MESSAGE else []
    addable = {item: inputs[item] for item in items if item in inputs and item in new}
    if comparer and addable and not comparer.look_up():
        result.oversize |= _sessions(addable)
        addable = {}
    decided = Admission()
    if dataset:
        decided = admit(rule, dataset, addable, comparer=comparer, max_rows=max_new_rows)
    admitted = set(decided.admitted)
    appending = [item for item in items if item in admitted or (item in inputs and item in stale)]

    row_ids = {item: known[item.identity]["id"] for item in items if item.identity in known}
    added: set[int] = set()
    revised: list[int] = []
    if appending:
        origin = RowOrigin.RULE if rule.pk else RowOrigin.PICKED
        chosen = [inputs[item] for item in appending]
        appended = append(dataset_id=rule.dataset_id, rows=chosen, origin=origin, rule_id=rule.pk)
        row_ids.update(zip(appending, appended.row_ids, strict=True))
        added, revised = set(appended.added), appended.revised
        if comparer:
            comparer.store(row_ids)
    settled = {*appending, *decided.repeats, *decided.in_full_group, *unreadable}
    if len(admitted) == max_new_rows:
        result.capped = _sessions(new - settled)
    if rule.pk:
        skipped_items.delete([skip for item, skip in skips.items() if item in settled])
        if dataset:
            skipped_items.delete_detached(dataset, settled)
        skipped_items.record(rule, decided, row_ids=row_ids, unreadable=unreadable)
        if dataset and not dataset.has_skipped_items and (decided.repeats or decided.in_full_group):
            Dataset.objects.filter(pk=dataset.pk).update(has_skipped_items=True)
        # A row may have been refreshed just above, before its duplicates were recorded.
        if decided.repeats and revised:
            skipped_items.mark_outdated(row_ids=revised)
        _add_entries(rule, {item: pk for item, pk in row_ids.items() if item in wanted}, added=added, now=now)
    duplicates = sum(match.similarity is None for match in decided.repeats.values())
    result.counts = {
        "read": len(sessions) - len(result.changed | result.oversize),
        "matched": sum(item in wanted and item.session["id"] not in result.oversize for item in items),
        "added": len(added),
        "refreshed": len(retired) + len(revised),
        "duplicates": duplicates,
        "similar": len(decided.repeats) - duplicates,
        "in_full_group": len(decided.in_full_group),
        "skipped": len(unreadable),
    }
    return result


def _needing_cells(
    rule: Rule, items: Sequence[TrafficItem], wanted: set[TrafficItem], known: KnownRows
) -> tuple[set[TrafficItem], set[TrafficItem]]:
    """Return the wanted items that have no row yet, and the items whose row this rule must refresh."""
    new, stale = set(), set()
    for item in items:
        if (row := known.get(item.identity)) is None:
            if item in wanted:
                new.add(item)
        elif is_stale(row, rule_id=rule.pk, revision=item.revision) and (
            item in wanted or (rule.pk and row["rule_id"] == rule.pk)
        ):
            stale.add(item)
    return new, stale


def _sessions(items: Iterable[TrafficItem]) -> dict[int, SessionToRead]:
    return {item.session["id"]: item.session for item in items}


def _changed_meanwhile(sessions: Sequence[SessionToRead]) -> dict[int, SessionToRead]:
    by_id = {session["id"]: session for session in sessions}
    revisions = dict(Session.objects.filter(pk__among=by_id).values_list("id", "messages_revision"))
    return {pk: session for pk, session in by_id.items() if revisions.get(pk) != session["messages_revision"]}


def _retire_replaced(rule: Rule, items: Sequence[TrafficItem], known: KnownRows) -> list[int]:
    """Retire the rows of turns that are gone or now have another question, and return their ids."""
    by_turn = {(item.session["id"], item.turn): item for item in items}
    replaced: dict[int, list[int]] = {}
    for row in known.values():
        item = by_turn.get((row["session_id"] or 0, row["turn"]))
        is_retirable = row["state"] == RowState.CURRENT and not row["edited"]
        if item and item.identity != row["identity"] and is_retirable:
            replaced.setdefault(item.revision, []).append(row["id"])
    for revision, row_ids in replaced.items():
        gone = Row.objects.filter(pk__among=row_ids)
        rows.retire_rows(dataset_id=rule.dataset_id, rows=gone, revision=revision)
    return [row_id for row_ids in replaced.values() for row_id in row_ids]


def _add_entries(rule: Rule, row_ids: dict[TrafficItem, int], *, added: set[int], now: datetime) -> None:
    """Record that the rule selected these rows, unless that is recorded already."""
    recorded = set()
    if older := [row_id for row_id in row_ids.values() if row_id not in added]:
        recorded = set(rule.entries.filter(row_id__among=older).values_list("row", flat=True))
    entries = [
        {
            "rule_id": rule.pk,
            "row_id": row_id,
            "source_session_id": item.session["id"],
            "source_message_id": item.message_id,
            "created_at": now,
        }
        for item, row_id in row_ids.items()
        if row_id not in recorded
    ]
    bulk.insert(DatasetIngestionEntry, entries)
