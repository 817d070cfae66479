"""Records the items that a rule wanted but skipped: repeats, those of a full group, and unreadable ones.

When the row that an item repeats changes or goes, the item becomes outdated. Its rule then reopens it,
which puts its session on the pending list to be read again.
"""

from collections.abc import Mapping, Sequence

from django.db import connection

from autopop.db import bulk, queue
from autopop.models import Rule, SkippedItem, SkippedItemState
from autopop.rules import cursor
from autopop.rules.admission import Admission
from autopop.rules.selection import TrafficItem

# A locked record is being deleted by a transaction that may be waiting for the dataset, so it is left alone.
_OUTDATE = """
UPDATE autopop_skippeditem SET state = 'outdated' WHERE id IN (
    SELECT id FROM autopop_skippeditem WHERE duplicate_of_id = ANY(%s::bigint[]) AND state = 'standing'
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
        database.execute(_OUTDATE, [list(row_ids)])
        queue.wake_all(queue.RUN_RULE, (rule_id for (rule_id,) in database.fetchall()))


def reopen(rule: Rule) -> bool:
    """Put the sessions of a batch of outdated items on the pending list. Returns whether there were any."""
    with connection.cursor() as database:
        database.execute(_REOPEN, {"rule": rule.pk, "limit": cursor.BATCH_SESSIONS})
        return bool(database.rowcount)


def of(rule: Rule, items: Sequence[TrafficItem]) -> dict[TrafficItem, SkippedItem]:
    if not rule.pk or not items:
        return {}
    by_turn = {(item.session["id"], item.turn): item for item in items}
    found = SkippedItem.objects.of_sessions(rule, {session_id for session_id, _ in by_turn})
    return {item: each for each in found if (item := by_turn.get((each.session_id, each.turn)))}


def is_standing(skip: SkippedItem, item: TrafficItem) -> bool:
    return skip.state == SkippedItemState.CURRENT and skip.revision == item.session["revision"]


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
    originals = {item: of if isinstance(of, int) else row_ids[of] for item, (of, _) in repeats.items()}
    records = [
        {
            "rule_id": rule.pk,
            "session_id": item.session["id"],
            "turn": item.turn,
            "revision": item.session["revision"],
            "since_revision": item.revision - 1,
            "duplicate_of_id": originals.get(item),
            "similarity": repeats[item].similarity if item in repeats else None,
            "full_group": decided.in_full_group.get(item),
            "reason": unreadable.get(item, ""),
        }
        for item in [*repeats, *decided.in_full_group, *unreadable]
    ]
    bulk.insert(SkippedItem, records)
