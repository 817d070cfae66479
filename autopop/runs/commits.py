"""What a job stores: results, a candidate's answers, and calls. Each commit is one transaction."""

from collections import defaultdict
from collections.abc import Sequence

from django.db import transaction
from django.db.models import F, Model

from autopop.db import bulk, counters, leases
from autopop.db.bulk import Record
from autopop.models import (
    Call,
    EvaluationResult,
    EvaluationRun,
    MaskJob,
    Metric,
    Replay,
    Row,
    RunJob,
    RunType,
)
from autopop.runs import jobs, scoring, tagging, totals
from autopop.text import personal_data


@transaction.atomic
def save_results(job: RunJob, results: Sequence[Record], *, is_last: bool) -> bool:
    """Store the results and the job's cursor, and renew the lease. False if it is no longer ours."""
    by_evaluator = defaultdict(list)
    for result in results:
        by_evaluator[result["evaluator_id"]].append(result)
    frozen = list(job.evaluators.annotate(evaluator_id=F("version__evaluator"))) if results else []
    counts_for_rows = job.run.type != RunType.PREVIEW
    taggings = tagging.prepare(
        [(each, by_evaluator[each.evaluator_id]) for each in frozen if counts_for_rows]
    )
    run = jobs.lock_run(job)
    if run is None or not leases.renew(job, cursor=job.cursor, has_progressed=bool(results)):
        return False
    if results:
        _blank_erased(results)
        mask_late(run, EvaluationResult, results)
        if counts_for_rows:
            totals.promote(run, results)
            tagging.apply(taggings)
        bulk.insert(EvaluationResult, results)
        for each in frozen:
            totals.add_to(each, totals.count(by_evaluator[each.evaluator_id]))
        totals.add_to(run, totals.count(results))
    counted = {
        Metric.ROWS_EVALUATED: len(results),
        Metric.FAILED_RESULTS: sum(result["status"] == scoring.ERROR for result in results),
    }
    counters.add(run.team_id, counted)
    if is_last:
        jobs.end(run, job)
    return True


@transaction.atomic
def save_replays(job: RunJob, replays: Sequence[Record], *, is_last: bool) -> bool:
    """As `save_results`, for fresh answers. The run's other jobs may score up to this one's cursor."""
    run = jobs.lock_run(job)
    if run is None or not leases.renew(job, cursor=job.cursor, has_progressed=bool(replays)):
        return False
    if replays:
        erased = _erased_rows(replays)
        mask_late(run, Replay, replays)
        bulk.insert(Replay, [each | Replay.ERASED if each["row_id"] in erased else each for each in replays])
        run.replayed += len(replays)
        run.save(update_fields=["replayed"])
    if replays or is_last:
        jobs.wake(run.jobs.filter(is_replay=False, waits_for=""))
    if is_last:
        jobs.end(run, job)
    return True


@transaction.atomic
def save_calls(job: RunJob, calls: Sequence[Record]) -> None:
    """With the lease or without: they are paid for, so their verdicts serve whoever comes next."""
    if not calls or (run := jobs.lock_run(job)) is None:
        return
    erased = _erased_rows(calls)
    calls = [call for call in calls if call["row_id"] not in erased]
    mask_late(run, Call, calls)
    bulk.insert(Call, calls)
    run.calls += len(calls)
    run.tokens += sum(call["input_tokens"] + call["output_tokens"] for call in calls)
    if costs := [call["cost"] for call in calls if call["cost"] is not None]:
        run.cost = (run.cost or 0) + sum(costs)
    run.save(update_fields=["calls", "tokens", "cost"])
    counters.add(run.team_id, {Metric.FAILED_CALLS: sum(call["attempts"] - 1 for call in calls)})


def _erased_rows(records: Sequence[Record]) -> set[int]:
    """Rows may have been erased while they were being scored. The caller locks the config."""
    row_ids = {each["row_id"] for each in records}
    return set(Row.objects.filter(pk__among=row_ids, is_erased=True).values_list("pk", flat=True))


def _blank_erased(results: Sequence[Record]) -> None:
    if erased := _erased_rows(results):
        blanked = [result for result in results if result["row_id"] in erased]
        Call.objects.filter(pk__in=[result["call_id"] for result in blanked]).delete()
        for result in blanked:
            result.update(reason="", label="", call_id=None)


QUOTING_FIELDS: dict[type[Model], list[str]] = {
    EvaluationResult: ["reason", "label"],
    Call: ["prompt", "reply", "verdict"],
    Replay: ["output", "tool_calls", "context", "error"],
}


def mask_late(run: EvaluationRun, model: type[Model], records: Sequence[Record]) -> None:
    """A run may have read its rows just before they were masked. The caller locks its config."""
    overlapping = MaskJob.objects.filter(dataset=run.dataset_id).exclude(finished_at__lt=run.created_at)
    if masks := overlapping.values_list("dataset__masks", flat=True).first():
        for record in records:
            record.update(
                {n: personal_data.mask(record[n], masks) for n in QUOTING_FIELDS[model] if n in record}
            )
