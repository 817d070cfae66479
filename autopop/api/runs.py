from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from django.db.models import QuerySet
from ninja import Query
from pydantic import Field

from autopop.api.base import Body, Listing, Request, Router, Window, fill, find, find_dataset
from autopop.api.configs import find_config
from autopop.models import EvaluationRun, ResultStatus, RunStatus, RunType, Trigger
from autopop.runs import lifecycle
from autopop.teams import flags

router = Router("Runs", flag=flags.EVALUATIONS)


class NewRun(Body):
    type: RunType = Field(description="Every row (full), the unscored (delta), or the newest few (preview).")


@dataclass
class RunOut:
    id: int
    dataset: str
    config: str
    config_id: int
    type: RunType
    trigger: Trigger
    status: RunStatus
    error: Annotated[str, Field(description="Why it could not be carried out.")]
    row_count: int
    total: Annotated[int, Field(description="How many results it will have.")]
    done: int
    scored: int
    passed: int
    failed: int
    errors: int
    skipped: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


@dataclass
class ResultOut:
    run_id: int
    config_id: int
    row_id: int
    evaluator: str
    status: ResultStatus
    score: float | None
    passed: bool | None
    label: str
    reason: str


def _runs(request: Request) -> QuerySet[EvaluationRun]:
    return request.auth.runs.select_related("dataset", "config")


def _show(run: EvaluationRun) -> RunOut:
    return fill(RunOut, run, dataset=run.dataset.name, config=run.config.name)


@router.post("/datasets/{dataset}/configs/{config}/runs", response={201: RunOut})
def start_run(request: Request, dataset: str, config: str, body: NewRun) -> RunOut:
    """Queues a run. Its rows, evaluator versions and mappings are frozen now."""
    found = find_config(request, dataset, config)
    return _show(lifecycle.start_run(config=found, type=body.type, trigger=Trigger.API))


@router.get("/runs", response=Listing[RunOut])
def list_runs(request: Request, window: Query[Window], dataset: str | None = None) -> Listing[RunOut]:
    """The team's runs, or one dataset's. The newest comes first."""
    runs = _runs(request)
    if dataset is not None:
        runs = runs.filter(dataset=find_dataset(request, dataset))
    return window.listing(runs, _show, order=("-id",))


@router.get("/runs/{int:run}", response=RunOut)
def read_run(request: Request, run: int) -> RunOut:
    return _show(find(_runs(request), "run", pk=run))


@router.post("/runs/{int:run}/cancel", response=RunOut)
def cancel_run(request: Request, run: int) -> RunOut:
    """What it has scored stays, and its other rows count as unscored. A finished run is left as it is."""
    return _show(lifecycle.cancel(find(_runs(request), "run", pk=run)))


@router.get("/runs/{int:run}/results", response=Listing[ResultOut])
def list_results(request: Request, run: int, window: Query[Window]) -> Listing[ResultOut]:
    """One for each row and evaluator."""
    results = find(_runs(request), "run", pk=run).results.select_related("evaluator")
    return window.listing(
        results,
        lambda result: fill(ResultOut, result, evaluator=result.evaluator.name),
        order=("row_version_id", "evaluator_id"),
    )
