"""Takes a diverse sample, a few seconds at a time: it embeds the rows, chooses among them, and copies."""

import logging
import time
from math import inf
from typing import Any

from django.core.exceptions import ValidationError
from django.http import QueryDict

from autopop.datasets import copies
from autopop.datasets.search import RowSearch
from autopop.datasets.similar_rows import Fingerprints
from autopop.db import clock, leases, queue
from autopop.errors import OverLimit, describe, is_outage
from autopop.models import Dataset, Row, SampleJob
from autopop.text import diversity
from autopop.text.embeddings import EmbeddingError

logger = logging.getLogger(__name__)

SLICE_SECONDS = 3.0
BATCH_ROWS = 1000


def step(*, job_id: int) -> None:
    job = leases.claim(SampleJob.objects.filter(pk=job_id, finished_at=None), task=queue.TAKE_SAMPLE)
    if job is None:
        return
    try:
        if job.keeps_crashing:
            raise ValidationError(job.crash_message("taking this sample"))
        if job.dataset is None:
            raise Dataset.DoesNotExist
        if job.chosen is None:
            leases.release(job, **_Sampler(job, job.dataset).step())
        else:
            _copy_batch(job, job.dataset, job.chosen)
    except Dataset.DoesNotExist:
        _end(job, error="The dataset that it was taken from has been deleted.")
    except EmbeddingError as error:
        _end(job, error=str(error))
    except Exception as error:
        if is_outage(error):
            raise
        if not isinstance(error, ValidationError | OverLimit):
            logger.exception("Sample %s failed", job_id)
        _end(job, error=describe(error))
    queue.wake(queue.TAKE_SAMPLE, job_id)


def _end(job: SampleJob, **changes: object) -> None:
    leases.release(job, search="", finished_at=clock.now(), **changes)


class _Sampler:
    def __init__(self, job: SampleJob, dataset: Dataset) -> None:
        self.job, self.rows = job, dataset.current_rows().filter(version__number__lte=job.last_number)
        self.search = RowSearch(dataset, QueryDict(job.search))
        self.reader = Fingerprints(dataset, job.columns, by_meaning=True)

    def step(self) -> dict[str, Any]:
        """Embeds rows or, once all are embedded, chooses among them. Returns the changes to the job."""
        read, cursor, until = self.job.read, self.job.row_cursor, time.monotonic() + SLICE_SECONDS
        while page := self._page(after=cursor):
            versions = self._matching(page)
            count = len(self.reader.read(versions, until=until))
            self.reader.store_made()
            cursor = page[-1] if count == len(versions) else versions[count - 1][1]
            read += page.index(cursor) + 1
            if time.monotonic() > until:
                break
        if cursor != self.job.row_cursor:
            return {"read": read, "row_cursor": cursor}
        return {"read": self.job.total, "chosen": self._choose()}

    def _choose(self) -> list[int]:
        pool, cursor = diversity.Pool(self.job.rows), 0
        while page := self._page(after=cursor):
            versions, cursor = self._matching(page), page[-1]
            prints = self.reader.read(versions, until=inf)
            pool.add(dict(zip((row for _, row, _ in versions), prints, strict=True)))
        return pool.choose()

    def _page(self, *, after: int) -> list[int]:
        return list(self.rows.filter(pk__gt=after).values_list("pk", flat=True)[:BATCH_ROWS])

    def _matching(self, row_ids: list[int]) -> list[tuple[int, int, int]]:
        matching = self.search.filter_queryset(Row.objects.filter(pk__among=row_ids).order_by("pk"))
        return list(matching.values_list("version", "pk", "version__size"))


def _copy_batch(job: SampleJob, dataset: Dataset, chosen: list[int]) -> None:
    """A batch that is copied again after a crash adds nothing twice."""
    batch, rest = chosen[:BATCH_ROWS], chosen[BATCH_ROWS:]
    counts = copies.copy_rows(dataset=dataset, rows=Row.objects.filter(pk__among=batch), to=job.to)
    totals = {"added": job.added + counts.added, "left_out": job.left_out + counts.total - counts.added}
    if rest:
        leases.release(job, chosen=rest, **totals)
    else:
        _end(job, chosen=[], **totals)
