"""Moves rows along with their turns and sessions, so that they keep their scores and are not added twice."""

from collections.abc import Mapping, Sequence

from django.db.models import Q

from autopop.datasets import origins
from autopop.models import Dataset, Row, Rule
from autopop.rules.selection import row_identity
from autopop.traffic.moves import TurnRef


def follow(
    *, source_id: int, moves: Sequence[tuple[TurnRef, TurnRef]], emptied: Mapping[int, int | None]
) -> None:
    """Handles the signal `turns_moved`. Each move is a turn's old and new place."""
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
