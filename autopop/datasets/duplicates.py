from collections.abc import Mapping
from typing import TypeVar
from uuid import UUID

from django.db.models import F

from autopop.datasets.append import Case, version_in
from autopop.models import Dataset, RowState, RowVersion

K = TypeVar("K")


def find_duplicates(dataset: Dataset, cases: Mapping[K, Case]) -> dict[K, int | K]:
    """For each case with just the cells of a current row or an earlier case: that row's id, or that key."""
    digests = {key: version_in(dataset, case)["digest"] for key, case in cases.items()}
    versions = RowVersion.objects.filter(digest__among=digests.values(), dataset_id__unindexed=dataset.pk)
    current = versions.filter(row__version=F("pk"), row__state=RowState.CURRENT).order_by("-row")
    twins: dict[UUID, tuple[int | K, UUID | None]] = {
        digest: (row_id, identity)
        for digest, row_id, identity in current.values_list("digest", "row", "row__identity")
    }
    duplicates = {}
    for key, case in cases.items():
        twin, identity = twins.setdefault(digests[key], (key, case.identity))
        if identity != case.identity:
            duplicates[key] = twin
    return duplicates
