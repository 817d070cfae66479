"""Rows that have outlived their sessions, when sessions with the same ids come again."""

from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

from autopop.db import bulk
from autopop.db.bulk import Record
from autopop.models import Dataset, Message, MessageRole, Row, RowState
from autopop.rules.selection import TrafficItem

Turns = dict[int | None, list[int]]  # the digests of each turn's messages, and under None the whole session's


def reconcile(dataset_id: int, items: Sequence[TrafficItem]) -> None:
    """Give each such row back to its conversation, or its identity to a different one."""
    by_identity: dict[UUID | None, TrafficItem] = {item.identity: item for item in items if item.identity}
    outlived = Row.objects.filter(
        identity__among=by_identity, outlived_digests__isnull=False, dataset_id__unindexed=dataset_id
    )
    if not outlived.exists():
        return
    Dataset.objects.locked().get(pk=dataset_id)
    rows = list(outlived.values("id", "identity", "state", "source_revision", "outlived_digests"))
    said = _digests({by_identity[row["identity"]].session["id"] for row in rows})
    changes = []
    for row in rows:
        item = by_identity[row["identity"]]
        # Else retention has taken this session too, since it was read.
        if (turns := said.get(item.session["id"])) is not None:
            changes.append(_met(dict(row), item, turns[item.turn]))
    bulk.update(Row, changes)


def _met(row: Record, item: TrafficItem, now: list[int]) -> Record:
    before = row["outlived_digests"]
    if now == before[: len(now)]:
        # A resend, or so far the start of one, which has nothing to add to the row.
        awaited = before if len(now) < len(before) else None
        return row | {
            "session_id": item.session["id"],
            "source_revision": item.revision,
            "outlived_digests": awaited,
        }
    if now[: len(before)] == before or row["state"] == RowState.DELETED:
        return row | {"session_id": item.session["id"], "outlived_digests": None}
    # It may be only the conversation's tail, which must not replace the whole.
    return row | {"session_id": None, "identity": None, "outlived_digests": None}


def _digests(session_ids: set[int]) -> dict[int, Turns]:
    """By session, as `datasets/origins.py` notes them."""
    messages = Message.objects.filter(session_id__among=session_ids, retired=False).order_by("position")
    found: dict[int, Turns] = defaultdict(lambda: defaultdict(list))
    for session_id, role, turn, digest in messages.values_list("session", "role", "turn", "digest"):
        turns = found[session_id]
        if role != MessageRole.SYSTEM:
            turns[turn].append(digest)
            turns[None].append(digest)
    return found
