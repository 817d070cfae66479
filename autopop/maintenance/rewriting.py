"""Changes the text in what runs and reviewers made of rows. Only erasure and masking may do this."""

from collections.abc import Callable, Collection
from typing import Any

from django.db.models import QuerySet

from autopop.datasets.redaction import BATCH_BYTES, BATCH_RECORDS
from autopop.db import batches, bulk
from autopop.models import HeldOutRow, Note, Review
from autopop.runs import commits, totals
from autopop.text import jsontext

JsonChange = Callable[[Any], Any]  # It takes any JSON value, and returns the value to store in its place.


def rewrite_derived(row_ids: Collection[int], change: JsonChange) -> None:
    """Passes every field that may quote these rows through `change`. The caller locks their dataset."""
    with totals.relabelling(row_ids):
        for model, fields in commits.QUOTING_FIELDS.items():
            rewrite(model._base_manager.filter(row_id__among=row_ids), fields, change)
    rewrite(Review.objects.filter(row_id__among=row_ids), ["note", "label"], change)
    rewrite(Note.objects.filter(row_id__among=row_ids), ["text"], change)
    rewrite(HeldOutRow.objects.filter(row_id__among=row_ids), ["outcomes"], change)


def rewrite(records: QuerySet[Any], fields: list[str], change: JsonChange) -> None:
    stored = records.values("id", *fields).iterator(100)
    changed = (new for old in stored if (new := old | {name: change(old[name]) for name in fields}) != old)
    for batch in batches.split(
        changed, size=lambda record: len(jsontext.encode(record)), budget=BATCH_BYTES, max_items=BATCH_RECORDS
    ):
        bulk.update(records.model, batch)
