"""Scores a job's rows in the worker itself for a bounded slice of time, committing in batches."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter

from django.core.exceptions import ValidationError

from autopop.db.bulk import Record
from autopop.evaluators import Check
from autopop.evaluators.base import Lane
from autopop.models import RunJob
from autopop.runs import commits, inputs, jobs, scoring
from autopop.runs.scoring import build_usable

SLICE_SECONDS = 0.5
# Heavy rows mostly wait for another process, such as the sandbox.
HEAVY_THREADS = 3

Scorer = tuple[Check, dict[str, str]]


def run_job(*, job_id: int) -> None:
    if (job := jobs.claim(job_id)) is None:
        return
    try:
        scorers = {
            frozen.version.evaluator_id: (
                build_usable(frozen.version.kind, frozen.version.settings),
                frozen.column_mapping,
            )
            for frozen in job.evaluators.select_related("version")
        }
    except ValidationError as error:
        jobs.give_up(job, f"An evaluator cannot run. {' '.join(error.messages)}")
        return

    deadline = time.monotonic() + SLICE_SECONDS
    while True:
        batch, has_more = inputs.next_batch(job, after=job.cursor)
        if has_more and not batch:
            jobs.wait_for_replay(job, next_batch=partial(inputs.next_batch, job, after=job.cursor, limit=1))
            return
        results = _score(job, batch, scorers)
        is_last = not has_more and (not batch or job.cursor == batch[-1].version_id)
        if not commits.save_results(job, results, is_last=is_last) or is_last:
            return
        if time.monotonic() > deadline:
            jobs.release(job)
            return


def _score(job: RunJob, batch: list[inputs.RowToScore], scorers: dict[int, Scorer]) -> list[Record]:
    """Score the batch, or as much of it as one slice allows, and move the job's cursor past that."""
    deadline = time.monotonic() + SLICE_SECONDS
    waiting = iter(batch)

    def score_rows() -> list[tuple[int, list[Record]]]:
        # A row that is taken is finished, so however many threads share them, the done rows come first.
        done = []
        for row in waiting:
            wanted = [pk for pk in row.evaluator_ids if pk in scorers]
            found = [
                inputs.result_of(job, row, pk, row.outcome or scoring.score(*scorers[pk], row.cells))
                for pk in wanted
            ]
            done.append((row.version_id, found))
            if time.monotonic() > deadline:
                break
        return done

    # A task for each thread, because one for each row would cost as much as a call to the sandbox.
    with ThreadPoolExecutor(HEAVY_THREADS) as threads:
        helpers = [threads.submit(score_rows) for _ in range(HEAVY_THREADS - 1) if job.lane == Lane.HEAVY]
        done = score_rows() + [each for helper in helpers for each in helper.result()]
    results = []
    for version_id, found in sorted(done, key=itemgetter(0)):
        results += found
        job.cursor = version_id
    return results
