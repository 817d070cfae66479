"""Lets rows follow their turns and sessions, so that they keep their scores and are not doubled."""

from collections.abc import Sequence

from django.db.models import Q

from autopop.datasets import rows
from autopop.db import bulk
from autopop.models import Dataset, Row, RowState, Rule
from autopop.rules.selection import row_identity
from autopop.traffic.moves import TurnRef

# Such a row is of an earlier conversation with the same id, so it does not move, and gives way to a new one.
_OUTLIVED = Q(session=None, outlived_digests__isnull=False)


def follow(*, source_id: int, moves: Sequence[tuple[TurnRef, TurnRef]], emptied: Sequence[int]) -> None:
    sessions = {*emptied, *(was.session["id"] for was, _ in moves)}
    affected = Row.objects.filter(session_id__among=sessions)
    # Datasets with no row yet too, as a rule may be about to add one for the old place.
    fed = Rule.objects.filter(source=source_id).values("dataset")
    datasets = Dataset.objects.locked().filter(Q(pk__in=fed) | Q(pk__in=affected.values("dataset")))
    destinations = {row_identity(*was): (row_identity(*now), now) for was, now in moves}
    for dataset in datasets:
        in_dataset = Row.objects.filter(dataset_id__unindexed=dataset.pk)
        at_places = in_dataset.filter(identity__among=destinations, identity__isnull=False)
        moving = dict(at_places.exclude(_OUTLIVED).values_list("pk", "identity"))
        # Cleared first, because one may be moving to where another still is.
        Row.objects.filter(pk__among=moving).update(identity=None)
        wanted = [destinations[old][0] for old in moving.values() if old]
        in_the_way = in_dataset.filter(identity__among=wanted, identity__isnull=False)
        resent = Q(version__digest__in=Row.objects.filter(pk__among=moving).values("version__digest"))
        in_the_way.filter(_OUTLIVED).exclude(resent).update(identity=None, outlived_digests=None)
        taken = set(in_the_way.values_list("identity", flat=True))
        records = []
        for pk, old in moving.items():
            assert old
            new, place = destinations[old]
            if new not in taken:
                taken.add(new)
                records.append(
                    {
                        "id": pk,
                        "identity": new,
                        "session_id": place.session["id"],
                        "turn": place.turn,
                        "source_revision": 0,
                    }
                )
        bulk.update(Row, records)
        homeless = Q(pk__among=moving, identity=None) | Q(session_id__among=emptied)
        rows.remove(
            dataset_id=dataset.pk, rows=Row.objects.filter(homeless, edited=False), state=RowState.RETIRED
        )
