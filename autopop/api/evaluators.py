"""Endpoints for evaluators, their versions, and trying one on a few rows."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any

from django.db import transaction
from django.db.models import QuerySet
from pydantic import Field

from autopop.api.base import OPTIONAL, Body, Listing, Name, Out, PageQuery, Request, Router, find
from autopop.api.datasets import find_dataset
from autopop.evaluation import evaluators, trial
from autopop.evaluators import KINDS
from autopop.models import Evaluator, Team
from autopop.runs import judge_examples
from autopop.teams import flags

router = Router("Evaluators", flag=flags.EVALUATIONS)

Kind = Annotated[str, Field(json_schema_extra={"enum": list(KINDS)})]
Settings = Annotated[
    dict[str, Any],
    Field(
        description="The settings of the evaluator's kind. A change replaces them all.",
        json_schema_extra={"anyOf": [check.model_json_schema() for check in KINDS.values()]},
    ),
]
Direction = Annotated[
    bool | None, Field(description="If null, it follows from what is measured. Summaries show the result.")
]


class EvaluatorChange(Body):
    name: Name = OPTIONAL
    kind: Kind = OPTIONAL
    settings: Settings = OPTIONAL
    lower_is_better: Direction = None


class NewEvaluator(EvaluatorChange):
    name: Name
    kind: Kind
    settings: Settings = Field(default_factory=dict)


class EvaluatorOut(Out):
    id: int
    name: str
    kind: Kind
    settings: dict[str, Any]
    lower_is_better: Direction
    version: int
    warnings: Annotated[list[str], Field(description="Names each config that cannot supply an input.")]
    created_at: datetime


class EvaluatorVersionOut(Out):
    number: int
    kind: Kind
    settings: dict[str, Any]
    created_at: datetime


class NewTrial(Body):
    kind: Kind
    settings: Settings = Field(default_factory=dict)
    column_mapping: Annotated[
        dict[str, str], Field(description="By default, each input reads the column of its own name.")
    ] = OPTIONAL


class TrialResultOut(Out):
    row_id: int
    status: str
    score: float | None
    passed: bool | None
    label: str
    reason: str
    call: Annotated[Mapping[str, Any] | None, Field(description="The prompt, reply, tokens, cost and time.")]


class TrialOut(Out):
    results: list[TrialResultOut]


def team_evaluators(request: Request) -> QuerySet[Evaluator]:
    return request.auth.evaluators.select_related("current")


def _find(request: Request, name: str) -> Evaluator:
    return find(team_evaluators(request), "evaluator", name=name)


def show_evaluator(evaluator: Evaluator) -> EvaluatorOut:
    version = evaluator.version
    return EvaluatorOut.of(
        evaluator,
        kind=version.kind,
        settings=version.settings,
        version=version.number,
        warnings=evaluators.warnings_of(evaluator),
    )


@router.get("/evaluators", response=Listing[EvaluatorOut])
def list_evaluators(request: Request, pagination: PageQuery) -> Listing[EvaluatorOut]:
    return pagination.listing(
        team_evaluators(request).prefetch_related("uses__config__dataset"), show_evaluator
    )


@router.post("/evaluators", response={201: EvaluatorOut})
def create_evaluator(request: Request, body: NewEvaluator) -> EvaluatorOut:
    evaluator = Evaluator(team=request.auth, name=body.name, lower_is_better=body.lower_is_better)
    return show_evaluator(evaluators.save_evaluator(evaluator, kind=body.kind, settings=body.settings))


@router.get("/evaluators/{evaluator}", response=EvaluatorOut)
def read_evaluator(request: Request, evaluator: str) -> EvaluatorOut:
    return show_evaluator(_find(request, evaluator))


@router.get("/evaluators/{evaluator}/versions", response=Listing[EvaluatorVersionOut])
def list_evaluator_versions(
    request: Request, evaluator: str, pagination: PageQuery
) -> Listing[EvaluatorVersionOut]:
    """The newest comes first."""
    versions = _find(request, evaluator).versions.all()
    return pagination.listing(versions, EvaluatorVersionOut.of, order=("-number",))


@router.patch("/evaluators/{evaluator}", response=EvaluatorOut)
@transaction.atomic
def update_evaluator(request: Request, evaluator: str, body: EvaluatorChange) -> EvaluatorOut:
    """A new kind or new settings make a new version. Old results keep theirs.

    In each config that uses it, a new input reads the column of its own name. A judge keeps its
    `examples` unless the settings name them.
    """
    Team.objects.lock(request.auth.pk)  # Two changes at once must not undo each other.
    found = body.apply_to(_find(request, evaluator))
    check: dict[str, Any] = {"kind": found.version.kind, "settings": found.version.settings}
    check |= body.model_dump(include=set(check), exclude_unset=True)
    if check["kind"] == found.version.kind and (examples := judge_examples.ids_of(found.version)):
        check["settings"] = {"examples": examples} | check["settings"]
    return show_evaluator(evaluators.save_evaluator(found, **check))


@router.delete("/evaluators/{evaluator}", response={204: None})
def delete_evaluator(request: Request, evaluator: str) -> None:
    """Removes the evaluator from every config. Its results stay in their runs.

    Refused while a config pins a version of it.
    """
    evaluators.delete_evaluator(_find(request, evaluator))


@router.post("/datasets/{dataset}/trials", response=TrialOut)
def try_evaluator(request: Request, dataset: str, body: NewTrial) -> TrialOut:
    """Scores the newest five rows as a run would, and stores no result. Calls count towards the budget."""
    tried = trial.try_on_rows(dataset=find_dataset(request, dataset), **body.model_dump())
    return TrialOut([TrialResultOut(row.row_id, call=row.call, **row.result) for row in tried])
