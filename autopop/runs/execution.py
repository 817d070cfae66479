"""Runs a job of quick or heavy evaluators in the worker itself. `remote/` runs the jobs of outside calls."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from django.core.exceptions import ValidationError

from autopop.evaluators import Check
from autopop.evaluators.base import Lane
from autopop.models import RunJob
from autopop.runs import commits, inputs, jobs, scoring
from autopop.runs.scoring import NewResult, build_usable

SLICE_SECONDS = 0.5
# A heavy evaluator mostly waits for another process, such as the sandbox, so several rows run at once.
HEAVY_THREADS = 3

Scorer = tuple[Check, dict[str, str]]  # A check and its column mapping.


def run_job(*, job_id: int) -> None:
    """Score and commit batches for one slice of time, and then let other work have a turn."""
    if (job := jobs.claim(job_id)) is None:
        return
    try:
        scorers: dict[int, Scorer] = {}
        for each in job.evaluators.select_related("version"):
            check = build_usable(each.version.kind, each.version.settings)
            scorers[each.version.evaluator_id] = check, each.column_mapping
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
        is_last = not has_more and (not batch or job.cursor == batch[-1].position)
        if not commits.save_results(job, results, is_last=is_last) or is_last:
            return
        if time.monotonic() > deadline:
            jobs.release(job)
            return


def _score(job: RunJob, batch: list[inputs.RowToScore], scorers: dict[int, Scorer]) -> list[NewResult]:
    """Score the batch, or as much of it as one slice allows, and move the job's cursor past that."""
    deadline = time.monotonic() + SLICE_SECONDS
    waiting = iter(batch)

    def score_rows() -> dict[int, list[NewResult]]:
        # Threads take rows in order and finish each that they take, so the scored rows leave no gaps.
        done = {}
        for row in waiting:
            wanted = [pk for pk in row.evaluator_ids if pk in scorers]
            done[row.position] = [
                inputs.result_of(job, row, pk, row.outcome or scoring.score(*scorers[pk], row.cells))
                for pk in wanted
            ]
            if time.monotonic() > deadline:
                break
        return done

    # Each thread gets one task, because a task for each row would cost as much as a call to the sandbox.
    with ThreadPoolExecutor(HEAVY_THREADS) as threads:
        helpers = [threads.submit(score_rows) for _ in range(HEAVY_THREADS - 1) if job.lane == Lane.HEAVY]
        done = score_rows()
        for helper in helpers:
            done |= helper.result()
    job.cursor = max(done, default=job.cursor)
    return [result for position in sorted(done) for result in done[position]]
