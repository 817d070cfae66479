"""Finds the row that a line of a file stands for, and the cells in which the two differ."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import F

from autopop.datasets.append import Case, masked, version_of
from autopop.datasets.imports.exported import ExportedRow
from autopop.datasets.rows import Cells
from autopop.db.bulk import Record
from autopop.models import Dataset, Row, RowState, RowVersion
from autopop.models.base import prefer_indexes
from autopop.text import jsontext

_FIELDS = ("id", "dataset_id", "identity", "state", "is_erased", "occurred_at", "version_id")


class RowLine(NamedTuple):
    number: int
    case: Case  # as it is added, if it has no row
    row: ExportedRow | None
    is_keyed: bool
    is_repeat: bool  # an earlier line of the file has the same key, row id or cells


def find(dataset: Dataset, lines: Sequence[RowLine], *, since: datetime) -> list[Record | None]:
    """A line is known by its key. Without one it is known by its exported id, or else by its cells.

    Rows added from `since` on are not matched by their cells, so that a file's own repeats are all kept.
    """
    prefer_indexes()
    identities = [line.case.identity for line in lines]
    same = Row.objects.filter(identity__among=identities, identity__isnull=False)
    by_identity = {
        row["identity"]: row for row in same.filter(dataset_id__unindexed=dataset.pk).values(*_FIELDS)
    }
    named = Row.objects.filter(pk__among=[line.row.id for line in lines if line.row])
    by_id = {row["id"]: row for row in named.filter(dataset__team=dataset.team_id).values(*_FIELDS)}
    found: list[Record | None] = []
    digests: dict[int, UUID] = {}
    for index, line in enumerate(lines):
        row: Any = by_identity.get(line.case.identity)
        if (
            line.row
            and (its := by_id.get(line.row.id))
            and line.row.occurred_at in (None, its["occurred_at"])
        ):
            # An old export must not carry erased text into another dataset either.
            is_own = its["dataset_id"] == dataset.pk and not line.is_keyed and not line.is_repeat
            row = its if its["is_erased"] or is_own else row
        if not row and not line.is_keyed and (line.row or not line.is_repeat):
            digests[index] = version_of(line.case.cells)["digest"]
        found.append(row)
    versions = RowVersion.objects.filter(digest__among=digests.values(), dataset_id__unindexed=dataset.pk)
    older = versions.filter(created_at__lt=since, row__version=F("pk"), row__state=RowState.CURRENT)
    twins = dict(older.values_list("digest", "pk"))
    for index, digest in digests.items():
        if digest in twins:
            found[index] = {"state": RowState.CURRENT, "is_erased": False, "version_id": twins[digest]}
    return found


def stored_cells(version_ids: Sequence[int]) -> Iterator[tuple[int, Cells]]:
    return RowVersion.objects.filter(pk__among=version_ids).values_list("pk", "cells").iterator(100)


def differences(dataset: Dataset, given: Cells, stored: Mapping[str, Any], *, is_table: bool) -> Cells:
    """The given cells that the row does not have yet, masked as it would store them."""

    def is_stored(name: str, value: Any) -> bool:
        if is_table and isinstance(value, str):
            # A table has only text, so its 5 is the row's number and its empty cell is the row's null.
            return value == ("" if stored.get(name) is None else jsontext.as_text(stored[name]))
        return jsontext.encode_sorted(value) == jsontext.encode_sorted(stored.get(name))

    new = masked(dataset, {name: value for name, value in given.items() if not is_stored(name, value)})
    return {name: value for name, value in new.items() if not is_stored(name, value)}
