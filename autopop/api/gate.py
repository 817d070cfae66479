"""Endpoints for a dataset's baselines, and the gate."""

from datetime import datetime
from typing import Annotated

import ninja
from django.core.exceptions import ValidationError
from pydantic import Field

from autopop.analysis import baselines, gate, gate_summary
from autopop.api.base import Body, Listing, Out, PageQuery, Request, Router, find
from autopop.api.datasets import find_dataset
from autopop.api.runs import find_run
from autopop.models import Baseline
from autopop.teams import flags

router = Router("Baselines and the gate", flag=flags.EVALUATIONS)

BASELINE = "/datasets/{dataset}/baselines/{baseline_name}"


class NewBaseline(Body):
    run: int = Field(description="The id of a finished run on the dataset.")


class BaselineOut(Out):
    name: str
    run: int
    updated_at: datetime


class GateQuery(gate.Options):
    baseline: str | None = Field(
        None, description="A baseline's name or a run's id. With none, every row must pass."
    )


class GateOut(Out):
    passed: bool
    reasons: Annotated[list[str], Field(description="Why it failed. It is empty if it passed.")]
    markdown: Annotated[str, Field(description="A summary for a pull request, with no conversation text.")]
    notes: Annotated[list[str], Field(description="What is worth knowing, but is no reason to fail.")]
    baseline_run: int | None
    broken_count: Annotated[int, Field(description="Rows that passed in the baseline and do not now.")]
    flaky_count: int
    broken: Annotated[
        list[gate_summary.BrokenRow],
        Field(description="The first ten. With no baseline, rows that do not pass."),
    ]
    url: Annotated[str, Field(description="The page of the comparison or, without one, of the run.")]


def _show(baseline: Baseline) -> BaselineOut:
    return BaselineOut.of(baseline, run=baseline.run_id)


def _find_baseline(request: Request, dataset: str, name: str) -> Baseline:
    return find(find_dataset(request, dataset).baselines.all(), "baseline", name=name)


@router.get("/datasets/{dataset}/baselines", response=Listing[BaselineOut])
def list_baselines(request: Request, dataset: str, pagination: PageQuery) -> Listing[BaselineOut]:
    return pagination.listing(find_dataset(request, dataset).baselines.all(), _show)


@router.put(BASELINE, response=BaselineOut)
def set_baseline(request: Request, dataset: str, baseline_name: str, body: NewBaseline) -> BaselineOut:
    """Makes the baseline, or moves it to another run."""
    found = find_dataset(request, dataset)
    if (run := found.team.runs.filter(pk=body.run).first()) is None:
        raise ValidationError({"run": "The team has no run with that id."})
    return _show(baselines.save(found, baseline_name, run=run))


@router.get(BASELINE, response=BaselineOut)
def read_baseline(request: Request, dataset: str, baseline_name: str) -> BaselineOut:
    return _show(_find_baseline(request, dataset, baseline_name))


@router.delete(BASELINE, response={204: None})
def delete_baseline(request: Request, dataset: str, baseline_name: str) -> None:
    """Its run stays."""
    baselines.delete(_find_baseline(request, dataset, baseline_name))


@router.get("/runs/{int:run}/gate", response=GateOut)
def read_gate(request: Request, run: int, query: ninja.Query[GateQuery]) -> GateOut:
    """Whether the run is good enough to ship. By default, one broken row fails it."""
    found = find_run(request, run)
    # A misspelt option would otherwise be ignored, and the gate might pass for that reason.
    if unknown := sorted(set(request.GET) - set(GateQuery.model_fields)):
        raise ValidationError({unknown[0]: f"Use only: {', '.join(GateQuery.model_fields)}."})
    if query.baseline is None:
        decision = gate.without_baseline(found, query)
    elif query.baseline.isdecimal() and len(query.baseline) < 20:
        decision = gate.against(found, find_run(request, int(query.baseline)), query)
    else:
        baselines.check_name(query.baseline, field="baseline")
        decision = gate.against_name(found, query.baseline, query)
    broken = gate_summary.broken_rows(decision)
    return GateOut.of(
        decision,
        markdown=gate_summary.markdown(decision, broken),
        baseline_run=decision.baseline.pk if decision.baseline else None,
        broken_count=decision.setbacks.broken,
        flaky_count=decision.setbacks.flaky,
        broken=broken,
        url=gate_summary.url_of(decision),
    )
