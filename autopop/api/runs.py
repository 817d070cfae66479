"""Endpoints for runs, their results, and a config's trend."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import QuerySet, prefetch_related_objects
from pydantic import Field, field_validator

from autopop import limits
from autopop.analysis import distributions, labels, trends
from autopop.api.base import Body, Listing, Out, PageQuery, Request, Router, find
from autopop.api.configs import CountsOut, LabelledCountsOut, find_config
from autopop.api.datasets import find_dataset
from autopop.api.rows import VerdictOut
from autopop.api.snapshots import SnapshotName, snapshot_if_named
from autopop.models import EvaluationRun, ReplayStatus, RunEvaluator, RunStatus, RunType, Trigger, WaitCause
from autopop.runs import inputs, queueing, run_search
from autopop.runs.jobs import RunWait, waits_of
from autopop.runs.replay.candidate import versions_with_cut_history
from autopop.runs.result_search import ResultSearch
from autopop.teams import flags
from autopop.text import jsontext

router = Router("Runs", flag=flags.EVALUATIONS)


class Rescore(Body):
    fresh: bool = Field(False, description="Call judges again instead of reusing verdicts.")


class NewRun(Rescore):
    type: RunType = Field(
        RunType.FULL,
        description="Every row (full), the unscored (delta), or the newest few (preview). "
        "It can be left out only beside `answers` or `snapshot`.",
    )
    name: str = Field("", max_length=200)
    metadata: dict[str, Any] = Field(
        {}, examples=[{"commit": "4f2a9c1", "link": "https://example.com/pull/7"}]
    )
    answers: Literal["client"] | None = Field(None, description="With `client`, the run is an experiment.")
    trials: int = Field(1, ge=1, le=limits.MAX_TRIALS, description="How often an experiment asks each row.")
    snapshot: str | None = Field(None, description="Score its rows. The results then count in no summary.")

    @field_validator("metadata")
    @classmethod
    def _is_small(cls, metadata: dict[str, Any]) -> dict[str, Any]:
        if len(jsontext.encode(metadata)) > limits.MAX_RUN_METADATA_BYTES:
            raise ValueError(
                f"It is over {limits.MAX_RUN_METADATA_BYTES:,} bytes (AUTOPOP_MAX_RUN_METADATA_BYTES)."
            )
        return metadata


class RunTotalsOut(LabelledCountsOut):
    version: int
    lower_is_better: bool
    reads_fresh_answer: Annotated[
        bool, Field(description="In a replay or experiment, false means that it scored only recorded cells.")
    ]


class RunOut(Out):
    id: int
    url: Annotated[str, Field(description="The address of its page.")]
    name: str
    metadata: dict[str, Any]
    dataset: str
    config: str
    config_id: int
    snapshot: Annotated[str | None, Field(description="The snapshot whose rows it scores.")]
    type: RunType
    trigger: Trigger
    status: RunStatus
    error: Annotated[str, Field(description="Why the run failed.")]
    row_count: int
    total: Annotated[int, Field(description="How many results it will have.")]
    done: int
    scored: int
    passed: int
    failed: int
    errors: int
    skipped: int
    pass_rate: Annotated[float | None, Field(description="Of all its evaluators' results together.")]
    evaluators: dict[str, RunTotalsOut]
    calls: Annotated[int, Field(description="Outside calls made. Reused verdicts do not count.")]
    tokens: int
    cost: float | None
    is_fresh: bool
    candidate: Annotated[dict[str, Any] | None, Field(description="In a replay, what gives the answers.")]
    answers: Annotated[Literal["client"] | None, Field(description="It is `client` in an experiment.")]
    trials: int
    replayed: Annotated[int, Field(description="Answers and errors so far, of `row_count` times `trials`.")]
    repeats_id: Annotated[int | None, Field(description="The run that it retries or re-scores.")]
    waits: Annotated[
        list[RunWait], Field(description=f"Each `cause` is one of: {', '.join(WaitCause.values)}.")
    ]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class ResultOut(VerdictOut):
    id: int
    run_id: int
    config_id: int
    row_id: int
    trial: int
    evaluator: str
    is_history_cut: Annotated[
        bool, Field(description="A replay could send only the end of the row's history.")
    ]


class CallOut(Out):
    run_id: Annotated[int, Field(description="The run that made the call. Others reuse its verdict.")]
    prompt: str
    reply: str
    input_tokens: int
    output_tokens: int
    cost: float | None
    is_list_price: Annotated[
        bool, Field(description="Whether the cost is by the list price, not a typed one.")
    ]
    duration_ms: float
    attempts: int
    created_at: datetime


class ReplayOut(Out):
    status: ReplayStatus
    error: str
    output: str
    tool_calls: list[Any]
    context: Any
    messages: Annotated[list[Any] | None, Field(description="A whole conversation's new transcript.")]
    ending: Annotated[str, Field(description="Why it ended: recording_ended, user_done or max_turns.")]
    latency_ms: float | None
    tokens: int | None
    call: CallOut | None


class ResultDetailOut(ResultOut):
    call: CallOut | None
    candidate: Annotated[ReplayOut | None, Field(description="In a replay, the answer that was scored.")]


class RunEvaluatorOut(RunTotalsOut):
    distribution: distributions.Distribution


class RunSummaryOut(Out):
    evaluators: dict[str, RunEvaluatorOut]


class PeriodOut(CountsOut):
    since: datetime
    until: datetime
    labels: Annotated[
        list[labels.LabelShare],
        Field(description="The same few in each period, with their shares of `scored`."),
    ]


class TrendOut(Out):
    by: trends.Granularity
    evaluators: dict[str, list[PeriodOut]]
    earlier: Annotated[datetime | None, Field(description="Send it as `until` to get earlier periods.")]


def _runs(request: Request) -> QuerySet[EvaluationRun]:
    return request.auth.runs.select_related("dataset", "config", "snapshot")


def find_run(request: Request, run: int) -> EvaluationRun:
    return find(_runs(request), "run", pk=run)


def _totals(used: RunEvaluator) -> dict[str, Any]:
    shares = labels.in_run(used)
    return {
        "version": used.version.number,
        "labels": shares.labels,
        "has_more_labels": shares.has_more,
        "reads_fresh_answer": inputs.reads_fresh_answer(used),
    }


def _show_all(runs: list[EvaluationRun]) -> Iterator[RunOut]:
    waits = waits_of(runs)
    prefetch_related_objects(runs, labels.prefetch_evaluators())
    for run in runs:
        totals = {
            each.version.evaluator.name: RunTotalsOut.of(each, **_totals(each))
            for each in run.evaluators.all()
        }
        names = {"dataset": run.dataset.name, "config": run.config.name}
        url = settings.BASE_URL + run.get_absolute_url()
        snapshot = run.snapshot.name if run.snapshot else None
        answers = "client" if run.is_experiment else None
        yield RunOut.of(
            run, **names, url=url, answers=answers, snapshot=snapshot, waits=waits[run.pk], evaluators=totals
        )


def _show(run: EvaluationRun) -> RunOut:
    return next(_show_all([run]))


@router.post("/datasets/{dataset}/configs/{config}/runs", response={201: RunOut})
def start_run(
    request: Request, dataset: str, config: str, body: NewRun, snapshot: SnapshotName = None
) -> RunOut:
    """Queues a run. Its rows, evaluator versions and mappings are frozen now."""
    found = find_config(request, dataset, config)
    if len({snapshot, body.snapshot} - {None}) > 1:
        raise ValidationError({"snapshot": "The query and the body name different snapshots. Give one."})
    held_by = snapshot_if_named(found.dataset, body.snapshot if snapshot is None else snapshot)
    if "type" not in body.model_fields_set and not (body.answers or held_by):
        raise ValidationError({"type": "This is required. Add it."})
    return _show(
        queueing.start_run(
            config=found,
            type=body.type,
            trigger=Trigger.API,
            fresh=body.fresh,
            snapshot=held_by,
            name=body.name.strip(),
            metadata=body.metadata,
            is_experiment=body.answers is not None,
            trials=body.trials,
        )
    )


@router.get("/runs", response=Listing[RunOut])
def list_runs(
    request: Request, pagination: PageQuery, dataset: str | None = None, q: str = ""
) -> Listing[RunOut]:
    """The team's runs, or one dataset's. The newest comes first. `q` searches names and metadata."""
    runs = run_search.matching(_runs(request), q)
    if dataset is not None:
        runs = runs.filter(dataset=find_dataset(request, dataset))
    page = pagination.page(runs, order=("-id",))
    return Listing(list(_show_all(page.items)), page.next)


@router.get("/runs/{int:run}", response=RunOut)
def read_run(request: Request, run: int) -> RunOut:
    return _show(find_run(request, run))


@router.post("/runs/{int:run}/cancel", response=RunOut)
def cancel_run(request: Request, run: int) -> RunOut:
    """What it has scored stays, and its other rows count as unscored. A finished run is left as it is."""
    return _show(queueing.cancel(find_run(request, run)))


@router.post("/runs/{int:run}/retry", response={201: RunOut})
def retry_run(request: Request, run: int) -> RunOut:
    """Queues a new run of the errors and skipped rows, with the rows and evaluators as they now are.

    Of an experiment, it keeps the answers, and has a task for each that failed or never came.
    """
    return _show(queueing.retry(find_run(request, run)))


@router.post("/runs/{int:run}/rescore", response={201: RunOut})
def rescore_run(request: Request, run: int, body: Rescore = Rescore()) -> RunOut:  # noqa: B008
    """Queues a new run of the same rows as they now stand, with the evaluators as they now are."""
    return _show(queueing.rescore(find_run(request, run), fresh=body.fresh))


@router.get("/runs/{int:run}/summary", response=RunSummaryOut)
def read_run_summary(request: Request, run: int) -> RunSummaryOut:
    """Each evaluator's totals, and the distribution of its results."""
    summaries = {}
    for each in labels.with_labels(find_run(request, run).evaluators.all()):
        spread = distributions.distribution(each).answer()
        summaries[each.version.evaluator.name] = RunEvaluatorOut.of(
            each, **_totals(each), distribution=spread
        )
    return RunSummaryOut(summaries)


@router.get("/runs/{int:run}/results", response=Listing[ResultOut])
def list_results(
    request: Request,
    run: int,
    pagination: PageQuery,
    outcome: str = "",
    evaluator: str = "",
    sort: str = "",
    label: str = "",
) -> Listing[ResultOut]:
    """There is one result for each row and evaluator.

    `outcome` is passed, failed, scored, error or skipped. `sort` is score or -score, within one evaluator.
    Results with no score come last. `label` keeps the results with exactly that label.
    """
    found = find_run(request, run)
    page = ResultSearch(outcome, evaluator, sort, label).page(
        found, cursor=pagination.cursor, limit=pagination.limit
    )
    names = dict(found.evaluators.values_list("version__evaluator", "version__evaluator__name"))
    cut = versions_with_cut_history(found, {each.row_version_id for each in page.items})
    results = [
        ResultOut.of(each, evaluator=names[each.evaluator_id], is_history_cut=each.row_version_id in cut)
        for each in page.items
    ]
    return Listing(results, page.next)


@router.get("/runs/{int:run}/results/{int:result}", response=ResultDetailOut)
def read_result(request: Request, run: int, result: int) -> ResultDetailOut:
    """Includes the call that gave the result: the prompt, the raw reply, tokens and cost."""
    found_run = find_run(request, run)
    found = find(found_run.results.select_related("evaluator", "call"), "result", pk=result)
    replay = inputs.replays_of(found_run, [found.row_version_id], trial=found.trial).get(found.row_version_id)
    candidate = replay and ReplayOut.of(replay, call=replay.call and CallOut.of(replay.call))
    call = CallOut.of(found.call) if found.call else None
    is_cut = bool(versions_with_cut_history(found_run, [found.row_version_id]))
    name = found.evaluator.name
    return ResultDetailOut.of(found, evaluator=name, call=call, candidate=candidate, is_history_cut=is_cut)


@router.get("/datasets/{dataset}/configs/{config}/trend", response=TrendOut)
def read_trend(
    request: Request,
    dataset: str,
    config: str,
    by: trends.Granularity | None = None,
    zone: str = "UTC",
    until: datetime | None = None,
    label: str = "",
) -> TrendOut:
    """The latest results by when their conversations happened: up to 48 hours or 60 days at a time.

    Each period has the shares of the evaluator's commonest labels or, if `label` is given, of that one.
    """
    found = find_config(request, dataset, config)
    until = until and until.replace(tzinfo=until.tzinfo or UTC)
    trend = trends.trend(found, by=by, zone=trends.zone_named(zone), until=until, label=label)
    evaluators = {
        evaluator.name: [
            PeriodOut.of(rollup, since=start, until=end, labels=shares)
            for (start, end), rollup, *shares in zip(
                trend.periods, rollups, *trend.labels[evaluator].values(), strict=True
            )
        ]
        for evaluator, rollups in trend.evaluators.items()
    }
    return TrendOut(trend.by, evaluators, trend.earlier)
