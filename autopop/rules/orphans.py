"""Keeps rows linked to their conversations when a session is deleted and resent, or when its turns move.

An orphan is a row whose session was deleted. It keeps the digests of its messages. If a session with the same
id comes and starts with the same messages, the row is linked to it. Otherwise the row gives up its identity,
and a new row is added.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from uuid import UUID

from django.db.models import Q

from autopop.datasets import origins
from autopop.datasets.origins import OrphanLink
from autopop.models import Dataset, Message, MessageRole, Row, RowState, Rule
from autopop.rules.selection import TrafficItem, row_identity
from autopop.traffic.moves import TurnRef

Turns = dict[int | None, list[int]]  # The digests of each turn's messages. None stands for the session.


def reconcile(dataset_id: int, items: Sequence[TrafficItem]) -> None:
    by_identity: dict[UUID | None, TrafficItem] = {item.identity: item for item in items if item.identity}
    orphans = Row.objects.in_dataset(dataset_id).filter(
        identity__among=by_identity, orphan_digests__isnull=False
    )
    if not orphans.exists():
        return
    Dataset.objects.lock(dataset_id)
    rows = list(orphans)
    digests = _digests({by_identity[row.identity].session["id"] for row in rows})
    links = []
    for row in rows:
        item = by_identity[row.identity]
        # Retention may have deleted the new session too, since it was read.
        if (turns := digests.get(item.session["id"])) is not None:
            links.append(_link(row, item, turns[item.turn]))
    origins.relink_orphans(links)


def _link(row: Row, item: TrafficItem, new: list[int]) -> OrphanLink:
    old = row.orphan_digests or []
    link = OrphanLink(
        id=row.pk,
        identity=row.identity,
        session_id=item.session["id"],
        source_revision=row.source_revision,
        orphan_digests=None,
    )
    if new == old[: len(new)]:
        # This is a resend, or so far the start of one, so it has nothing to add to the row.
        link["source_revision"] = item.revision
        link["orphan_digests"] = old if len(new) < len(old) else None
    elif new[: len(old)] != old and row.state != RowState.DELETED:
        # Even if this is the end of the same conversation, it must not replace the whole.
        link["identity"] = link["session_id"] = None
    return link


def _digests(session_ids: set[int]) -> dict[int, Turns]:
    """Returns the digests of each session's messages, chosen as `datasets/origins.py` chooses them."""
    messages = Message.objects.filter(session_id__among=session_ids, retired=False).order_by("position")
    found: dict[int, Turns] = defaultdict(lambda: defaultdict(list))
    for session_id, role, turn, digest in messages.values_list("session", "role", "turn", "digest"):
        turns = found[session_id]
        if role != MessageRole.SYSTEM:
            turns[turn].append(digest)
            turns[None].append(digest)
    return found


def move_rows(
    *, source_id: int, moves: Sequence[tuple[TurnRef, TurnRef]], emptied: Mapping[int, int | None]
) -> None:
    """Handle `turns_moved`. Rows follow their turns, so that they keep their scores and are not doubled."""
    sessions = {*emptied, *(old.session["id"] for old, _ in moves)}
    with_rows = Row.objects.filter(session_id__among=sessions).values("dataset")
    # A dataset with no such row is locked too, because its rule may be about to add one for the old place.
    with_rules = Rule.objects.filter(source=source_id).values("dataset")
    destinations = {
        row_identity(*old): origins.Destination(row_identity(*new), new.session["id"], new.turn)
        for old, new in moves
    }
    for dataset in Dataset.objects.locked().filter(Q(pk__in=with_rules) | Q(pk__in=with_rows)):
        origins.move_rows(dataset, destinations, emptied=list(emptied))
    for old_pk, new_pk in emptied.items():
        if new_pk:
            origins.reassign_session(old_pk, new_pk)
