"""Decides which new items become rows. Ingestion does this under the dataset's lock, and a preview without.

Items are taken in order, and each is compared with the current rows and with the items admitted before it.
For example, with room for one row tagged `refund`:

    "Hello"                        admitted
    "hello!"                       similar to the first
    "Refund me", tagged refund     admitted
    "Where is my money?", refund   its group is full
    "Where is my money?"           admitted, since the one that it repeats was not
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from autopop.datasets.append import RowInput, find_duplicates
from autopop.models import Dataset, Rule
from autopop.rules.groups import Groups
from autopop.rules.selection import TrafficItem
from autopop.rules.similar import Comparer, Match


@dataclass
class Admission:
    """An item that is in none of the first three had to be left out for the daily cap."""

    admitted: list[TrafficItem] = field(default_factory=list)
    repeats: dict[TrafficItem, Match] = field(default_factory=dict)
    in_full_group: dict[TrafficItem, str] = field(default_factory=dict)
    nearest: dict[TrafficItem, Match] = field(default_factory=dict)  # What admitted items came nearest to.


def admit(
    rule: Rule,
    dataset: Dataset,
    inputs: Mapping[TrafficItem, RowInput],
    *,
    comparer: Comparer | None = None,
    max_rows: int | None = None,
) -> Admission:
    result = Admission()
    if not inputs:
        return result
    same_cells = find_duplicates(dataset, inputs) if rule.skip_duplicates else {}
    groups = Groups(dataset, inputs, **rule.max_per_group) if rule.max_per_group else None
    # For the first of some equal items, the one among them that was admitted.
    stand_ins: dict[TrafficItem, TrafficItem] = {}
    for item in inputs:
        first = same_cells.get(item, item)
        if isinstance(first, int) or first in stand_ins:
            result.repeats[item] = Match(first if isinstance(first, int) else stand_ins[first])
            continue
        nearest, is_similar = comparer.nearest(item) if comparer else (None, False)
        if nearest and is_similar:
            result.repeats[item] = nearest
        elif groups and (group := groups.first_full(item)) is not None:
            result.in_full_group[item] = group
        elif len(result.admitted) != max_rows:
            result.admitted.append(item)
            stand_ins[first] = item
            if nearest:
                result.nearest[item] = nearest
            if comparer:
                comparer.admit(item)
            if groups:
                groups.add(item)
    return result
