"""Masks what a dataset held before its masks were switched on. A worker does it a batch at a time."""

from functools import partial
from operator import itemgetter

from django.core.exceptions import ValidationError
from django.db import transaction

from autopop.datasets import histories, redaction
from autopop.datasets.append import mask_cells
from autopop.datasets.manage import rows_to_mask
from autopop.db import batches, clock, leases, queue
from autopop.maintenance import rewriting
from autopop.maintenance.erasure import from_judges
from autopop.models import Call, ConflictingLine, Dataset, EvaluationConfig, EvaluationResult, MaskJob, Row
from autopop.teams import changes
from autopop.text import jsontext, personal_data

BATCH_ROWS = 500
BATCH_BYTES = 1024 * 1024


@transaction.atomic
def start(dataset: Dataset) -> None:
    """Starts a mask job. One that is under way starts again, since the masks may have changed."""
    dataset = Dataset.objects.locked().get(pk=dataset.pk)
    if not dataset.masks:
        raise ValidationError({"masks": "Choose what to mask first."})
    MaskJob.objects.filter(dataset=dataset).delete()
    MaskJob.objects.create(dataset=dataset, **rows_to_mask(dataset))
    changes.record(dataset, "masked", after={"masks": dataset.masks})
    queue.wake(queue.MASK_DATASET, dataset.pk)


def sweep() -> None:
    unfinished = MaskJob.objects.filter(finished_at=None, error="")
    queue.wake_all(queue.MASK_DATASET, unfinished.values_list("dataset", flat=True))


def step(*, dataset_id: int) -> None:
    """Mask one batch, which commits together with the job's cursor."""
    unfinished = MaskJob.objects.filter(dataset=dataset_id, finished_at=None, error="")
    if (job := unfinished.first()) is None:
        return
    with leases.atomic(MaskJob, job.pk):
        dataset = Dataset.objects.filter(pk=dataset_id).lock_for_batch().first()
        job = unfinished.locked().first()
        if job and job.keeps_crashing:
            unfinished.update(error=job.crash_message("masking the same rows"))
        elif job and dataset:
            _mask_batch(dataset, job)


def _mask_batch(dataset: Dataset, job: MaskJob) -> None:
    if not dataset.masks:
        job.delete()
        return
    ahead = Row.objects.filter(dataset=dataset, pk__gt=job.row_cursor, pk__lte=job.last_row)
    sizes = ahead.order_by("pk").values_list("pk", "version__size")[:BATCH_ROWS]
    if row_ids := [pk for pk, _ in batches.first_batch(sizes, size=itemgetter(1), budget=BATCH_BYTES)]:
        job.changed += _mask_rows(dataset, row_ids)
        job.read, job.row_cursor = job.read + len(row_ids), row_ids[-1]
    elif last_turn := histories.mask_stored(dataset, after=job.turn_cursor):
        job.turn_cursor = last_turn
    else:
        mask = partial(personal_data.mask, kinds=dataset.masks)
        rewriting.rewrite(dataset.imports.all(), ["errors", "error"], mask)
        dataset.reports.all().delete()
        dataset.team.alerts.filter(config__dataset=dataset).update(cause="")
        job.finished_at = clock.now()
    job.save()
    if not job.finished_at:
        queue.wake(queue.MASK_DATASET, dataset.pk)


def _mask_rows(dataset: Dataset, row_ids: list[int]) -> int:
    """Masks the rows and all that quotes them, and returns the number that held something to mask."""
    new_keys = redaction.mask_keys(dataset, row_ids)
    versions = redaction.rewrite_cells(dataset.pk, row_ids, lambda _, cells: mask_cells(dataset, cells))
    # This waits for any run that is storing unmasked results, so that those are rewritten too.
    EvaluationConfig.with_deleted.filter(dataset=dataset).lock_all()
    from_judges.mask_rows(dataset, row_ids, changed=set(versions.values()))
    rewriting.rewrite_derived(row_ids, partial(personal_data.mask, kinds=dataset.masks))
    for line in ConflictingLine.objects.filter(row_id__among=row_ids).iterator(100):
        line.data = jsontext.encode(personal_data.mask(jsontext.decode(line.data), dataset.masks))
        line.save(update_fields=["data"])
    # A verdict that was reused from another dataset would go on showing that dataset's prompt.
    results = EvaluationResult.objects.filter(row_id__among=set(versions.values()), call__isnull=False)
    reused = Call.objects.filter(pk__in=results.values("call")).exclude(run__dataset=dataset)
    results.filter(call_id__among=list(reused.values_list("pk", flat=True))).update(call=None)
    return len({*new_keys, *versions.values()})
