"""Commits what a job has made: results, a candidate's answers, and outside calls.

Each function is one transaction under the config's lock. Erasure and masking take that lock too, so
a commit sees which rows were erased or masked while it was scoring them, and drops or masks their text.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict, cast
from uuid import UUID

from django.db import transaction
from django.db.models import F, Model, Q

from autopop.db import bulk, counters, leases
from autopop.models import (
    Call,
    EvaluationResult,
    EvaluationRun,
    EvaluatorVersion,
    MaskJob,
    Metric,
    Replay,
    Row,
    RunJob,
)
from autopop.runs import jobs, judge_examples, label_counts, scoring, tagging, totals
from autopop.runs.scoring import NewResult, ScoreOutcome
from autopop.text import personal_data

# The fields that may quote a row's text, which erasure and masking must therefore reach.
QUOTING_FIELDS: dict[type[Model], list[str]] = {
    EvaluationResult: ["reason", "label"],
    Call: ["prompt", "reply", "verdict"],
    Replay: ["output", "tool_calls", "context", "messages", "error"],
}


class NewReplay(TypedDict):
    """A `Replay` on its way to the database."""

    run_id: int
    row_id: int
    row_version_id: int
    call_id: int | None
    status: str
    error: str
    size: int
    output: str
    tool_calls: list[Any]
    context: Any
    messages: list[Any] | None
    ending: str
    latency_ms: float | None
    tokens: int | None


class CallDetails(TypedDict):
    """The fields of a `Call` that describe the request and its reply."""

    prompt: str
    reply: str
    input_tokens: int
    output_tokens: int
    cost: float | None
    is_list_price: bool
    duration_ms: float
    attempts: int


class NewCall(CallDetails):
    """A `Call` on its way to the database."""

    id: int
    version_id: int | None
    run_id: int
    row_id: int
    digest: UUID
    verdict: ScoreOutcome | None
    created_at: datetime


@transaction.atomic
def save_results(job: RunJob, results: Sequence[NewResult], *, is_last: bool) -> bool:
    """Store the results, their totals and the job's cursor. Returns False if the lease was lost."""
    by_evaluator = defaultdict(list)
    for result in results:
        by_evaluator[result["evaluator_id"]].append(result)
    evaluators = list(job.evaluators.annotate(evaluator_id=F("version__evaluator"))) if results else []
    may_be_latest = job.run.is_summarised
    tag_changes = tagging.prepare(
        [(each, by_evaluator[each.evaluator_id]) for each in evaluators if may_be_latest]
    )
    run = jobs.lock_run(job)
    if run is None or not leases.renew(job, cursor=job.cursor, has_progressed=bool(results)):
        return False
    if results:
        _blank_erased(run, results)
        _mask_if_needed(run, EvaluationResult, results)
        if may_be_latest:
            totals.mark_latest(run, results)
            tagging.apply(tag_changes)
        bulk.insert(EvaluationResult, results)
        for each in evaluators:
            totals.add_to(each, by_evaluator[each.evaluator_id])
        totals.add_to(run, results)
        label_counts.update_runs([], results)
    counted = {
        Metric.ROWS_EVALUATED: len(results),
        Metric.FAILED_RESULTS: sum(result["status"] == scoring.ERROR for result in results),
    }
    counters.add(run.team_id, counted)
    if is_last:
        jobs.end(run, job)
    return True


@transaction.atomic
def save_replays(job: RunJob, replays: Sequence[NewReplay], *, is_last: bool, has_progressed: bool) -> bool:
    """Like `save_results`, for a candidate's answers. The run's other jobs score up to this cursor."""
    run = jobs.lock_run(job)
    if run is None or not leases.renew(job, cursor=job.cursor, has_progressed=has_progressed):
        return False
    add_replays(run, replays)
    if is_last:
        _wake_scoring(run)
        jobs.end(run, job)
    return True


def add_replays(run: EvaluationRun, replays: Sequence[NewReplay]) -> None:
    """Store the answers, and have them scored. The caller locks the config and the run."""
    if not replays:
        return
    erased = _erased_rows(run, replays)
    _mask_if_needed(run, Replay, replays)
    bulk.insert(Replay, [{**each, **Replay.ERASED} if each["row_id"] in erased else each for each in replays])
    run.replayed += len(replays)
    run.save(update_fields=["replayed"])
    _wake_scoring(run)


def _wake_scoring(run: EvaluationRun) -> None:
    jobs.wake(run.jobs.filter(is_replay=False, waits_for=""))


@transaction.atomic
def save_calls(job: RunJob, calls: Sequence[NewCall]) -> set[int]:
    """Store calls even if the lease was lost, because they are paid for and can be reused.

    Returns the ids of the rows whose calls were left out because of an erasure.
    """
    if not calls or (run := jobs.lock_run(job)) is None:
        return set()
    if _may_quote_erased_example(job, calls[0]["version_id"]):
        return set()
    erased = _erased_rows(run, calls)
    calls = [call for call in calls if call["row_id"] not in erased]
    _mask_if_needed(run, Call, calls)
    bulk.insert(Call, calls)
    run.calls += len(calls)
    run.tokens += sum(call["input_tokens"] + call["output_tokens"] for call in calls)
    if costs := [call["cost"] for call in calls if call["cost"] is not None]:
        run.cost = (run.cost or 0) + sum(costs)
    run.save(update_fields=["calls", "tokens", "cost"])
    counters.add(run.team_id, {Metric.FAILED_CALLS: sum(call["attempts"] - 1 for call in calls)})
    return set(erased)


def _may_quote_erased_example(job: RunJob, version_id: int | None) -> bool:
    """Erasing an example takes the lease from each worker that has read it."""
    if version_id is None or leases.held(job).exists():
        return False
    return judge_examples.has_lost_any(EvaluatorVersion.objects.get(pk=version_id))


def _erased_rows(run: EvaluationRun, records: Sequence[NewResult | NewReplay | NewCall]) -> dict[int, bool]:
    """The ids of the rows that lost text to an erasure. A value is True if the whole row was erased."""
    rows = Row.objects.filter(pk__among={each["row_id"] for each in records})
    return dict(
        rows.filter(Q(is_erased=True) | Q(redacted_at__gt=run.created_at)).values_list("pk", "is_erased")
    )


def _blank_erased(run: EvaluationRun, results: Sequence[NewResult]) -> None:
    if erased := _erased_rows(run, results):
        blanked = [result for result in results if result["row_id"] in erased]
        Call.objects.filter(pk__in=[result["call_id"] for result in blanked]).delete()
        for result in blanked:
            label = "" if erased[result["row_id"]] else result["label"]
            result.update({"reason": "", "label": label, "call_id": None})


def _mask_if_needed(run: EvaluationRun, model: type[Model], records: Sequence[Mapping[str, object]]) -> None:
    """Mask the records in place if the run may have read its rows before a `MaskJob` reached them."""
    overlapping = MaskJob.objects.filter(dataset=run.dataset_id).exclude(finished_at__lt=run.created_at)
    if masks := overlapping.values_list("dataset__masks", flat=True).first():
        for record in cast(Sequence[dict[str, object]], records):
            record.update({name: personal_data.mask(record[name], masks) for name in QUOTING_FIELDS[model]})
