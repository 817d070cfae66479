"""Records the items that a rule wanted but skipped: repeats, those of a full group, and unreadable ones.

When the row that an item repeats changes or goes, the item becomes outdated. Its rule then reopens it,
which puts its session on the pending list to be read again.

Editing or deleting a rule leaves its rows in the dataset, so what they stand for must stay too. Its items are
then detached: they lose their rule, and count for their row until it goes or a rule decides on them again.
"""

from collections.abc import Collection, Mapping, Sequence

from django.db import connection
from django.db.models import Q, QuerySet

from autopop.db import bulk, queue
from autopop.models import Dataset, Rule, SkippedItem, SkippedItemState
from autopop.rules import cursor
from autopop.rules.admission import Admission
from autopop.rules.selection import TrafficItem

# A locked record is being deleted by a transaction that may be waiting for the dataset, so it is left alone.
_OUTDATE = """
WITH detached AS (
    DELETE FROM autopop_skippeditem WHERE id IN (
        SELECT id FROM autopop_skippeditem
        WHERE duplicate_of_id = ANY(%(rows)s::bigint[]) AND rule_id IS NULL
            AND (SELECT state FROM autopop_row WHERE id = duplicate_of_id) <> 'current'
        FOR UPDATE SKIP LOCKED
    )
)
UPDATE autopop_skippeditem SET state = 'outdated', duplicate_of_id = NULL, similarity = NULL WHERE id IN (
    SELECT id FROM autopop_skippeditem
    WHERE duplicate_of_id = ANY(%(rows)s::bigint[]) AND state = 'standing' AND rule_id IS NOT NULL
    FOR UPDATE SKIP LOCKED
)
RETURNING rule_id
"""
_REOPEN = """
WITH reopened AS (
    UPDATE autopop_skippeditem SET state = 'reopened' WHERE id IN (
        SELECT id FROM autopop_skippeditem WHERE rule_id = %(rule)s AND state = 'outdated' LIMIT %(limit)s
    )
    RETURNING session_id, since_revision
)
INSERT INTO autopop_pendingsession AS pending (rule_id, session_id, since_revision, due_at, is_capped)
SELECT %(rule)s, session_id, min(since_revision), now(), false FROM reopened GROUP BY session_id
ON CONFLICT (session_id, rule_id) DO UPDATE
SET since_revision = least(pending.since_revision, excluded.since_revision)
"""


def mark_outdated(*, row_ids: Sequence[int]) -> None:
    """Mark the duplicates of these rows as outdated, and wake their rules.

    The caller holds the dataset's lock and so must not wait for a rule's. That is why reopening is a second
    step.
    """
    with connection.cursor() as database:
        database.execute(_OUTDATE, {"rows": list(row_ids)})
        queue.wake_all(queue.RUN_RULE, (rule_id for (rule_id,) in database.fetchall()))


def reopen(rule: Rule) -> bool:
    """Put the sessions of a batch of outdated items on the pending list. Returns whether there were any."""
    with connection.cursor() as database:
        database.execute(_REOPEN, {"rule": rule.pk, "limit": cursor.BATCH_SESSIONS})
        return bool(database.rowcount)


def detach(items: QuerySet[SkippedItem]) -> int:
    """Have a rule forget these items, and return their number. The caller locks the rule."""
    is_left_out = Q(duplicate_of__isnull=False) | Q(full_group__isnull=False)
    kept = items.filter(is_left_out, state=SkippedItemState.CURRENT).update(rule=None, full_group=None)
    return kept + items.delete()[0]


def of(rule: Rule, items: Sequence[TrafficItem]) -> dict[TrafficItem, SkippedItem]:
    if not rule.pk or not items:
        return {}
    by_turn = {(item.session["id"], item.turn): item for item in items}
    found = SkippedItem.objects.of_sessions(rule, {session_id for session_id, _ in by_turn})
    return {item: each for each in found if (item := by_turn.get((each.session_id, each.turn)))}


def is_standing(skip: SkippedItem, item: TrafficItem) -> bool:
    return skip.state == SkippedItemState.CURRENT and skip.revision == item.session["revision"]


def delete_detached(dataset: Dataset, items: Collection[TrafficItem]) -> None:
    """A rule has now decided on these items again."""
    if dataset.has_skipped_items and items:
        turns = {(item.session["id"], item.turn) for item in items}
        sessions = {session_id for session_id, _ in turns}
        found = SkippedItem.objects.filter(
            dataset_id__unindexed=dataset.pk, session_id__among=sessions, rule=None
        )
        delete([each for each in found if (each.session_id, each.turn) in turns])


def delete(skips: Sequence[SkippedItem]) -> None:
    if skips:
        SkippedItem.objects.filter(pk__among=[skip.pk for skip in skips]).delete()


def record(
    rule: Rule,
    decided: Admission,
    *,
    row_ids: Mapping[TrafficItem, int],
    unreadable: Mapping[TrafficItem, str],
) -> None:
    """`row_ids` has the rows of the admitted items. The caller has deleted these items' earlier records."""
    repeats = decided.repeats
    # A topic's name is made of other conversations' words, which an erasure would not find here.
    groups = dict.fromkeys(decided.in_full_group, "") if rule.is_limited_by_topic else decided.in_full_group
    originals = {item: of if isinstance(of, int) else row_ids[of] for item, (of, _) in repeats.items()}
    records = [
        {
            "dataset_id": rule.dataset_id,
            "rule_id": rule.pk,
            "session_id": item.session["id"],
            "turn": item.turn,
            "revision": item.session["revision"],
            "since_revision": item.revision - 1,
            "duplicate_of_id": originals.get(item),
            "similarity": repeats[item].similarity if item in repeats else None,
            "full_group": groups.get(item),
            "reason": unreadable.get(item, ""),
        }
        for item in [*repeats, *groups, *unreadable]
    ]
    bulk.insert(SkippedItem, records)
