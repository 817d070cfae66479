"""Starts and cancels a diverse sample of a dataset's rows. `sample_worker.py` takes it."""

from collections.abc import Sequence

from django.core.exceptions import ValidationError
from django.db import transaction

from autopop import limits
from autopop.datasets import copies
from autopop.datasets.search import RowSearch
from autopop.db import queue
from autopop.models import Dataset, SampleJob


def default_columns(dataset: Dataset) -> list[str]:
    return ["input"] if "input" in dataset.columns else dataset.columns


@transaction.atomic
def start(
    dataset: Dataset, search: RowSearch, *, to: Dataset, rows: int, columns: Sequence[str] | None = None
) -> SampleJob:
    search.check()
    copies.check_target(dataset, to)
    if not 1 <= rows <= limits.MAX_SAMPLE_ROWS:
        raise ValidationError({"rows": f"A sample has 1 to {limits.MAX_SAMPLE_ROWS:,} rows."})
    if columns is not None and not columns:
        raise ValidationError({"columns": "Choose at least one column to compare."})
    if unknown := [name for name in columns or () if name not in dataset.columns]:
        raise ValidationError({"columns": f"This dataset has no column “{unknown[0][:40]}”."})
    if len(Dataset.objects.locked().filter(pk__in=[dataset.pk, to.pk])) < 2:
        raise ValidationError("One of the two datasets has just been deleted.")
    if SampleJob.objects.filter(to=to, finished_at=None).exists():
        raise ValidationError(
            {"to": f"A sample is still being taken into “{to}”. Wait for it, or cancel it."}
        )
    cancel(to)
    job = SampleJob.objects.create(
        dataset=dataset,
        to=to,
        search=search.data.urlencode() if search.is_set else "",
        columns=list(dict.fromkeys(columns or default_columns(dataset))),
        rows=rows,
        last_number=dataset.last_number,
        total=dataset.row_count,
    )
    queue.wake(queue.TAKE_SAMPLE, job.pk)
    return job


def cancel(to: Dataset) -> None:
    """Stops the sample into the dataset, or forgets one that has ended. Rows that were copied stay."""
    SampleJob.objects.filter(to=to).delete()


def sweep() -> None:
    queue.wake_all(queue.TAKE_SAMPLE, SampleJob.objects.filter(finished_at=None).values_list("pk", flat=True))
