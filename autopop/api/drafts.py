"""Endpoints for improving a judge from its reviews, and for the examples that it gets that way."""

from datetime import datetime
from typing import Annotated, Any

from django.http import Http404
from pydantic import Field

from autopop.api.base import Out, Request, Router, find
from autopop.api.configs import find_config
from autopop.api.evaluators import EvaluatorOut, show_evaluator, team_evaluators
from autopop.api.reviews import DraftTestOut, show_test
from autopop.models import JudgeDraft
from autopop.reviews import improvement, scopes
from autopop.reviews.scopes import ReviewScope
from autopop.runs import judge_examples
from autopop.teams import flags

router = Router("Reviews", flag=flags.EVALUATIONS)

DRAFT = "/datasets/{dataset}/configs/{config}/drafts/{judge}"


class ExampleOut(Out):
    id: int
    dataset: str
    row_id: int
    inputs: dict[str, str]
    passed: bool | None
    score: float | None
    label: str
    note: str


class ExamplesOut(Out):
    examples: list[ExampleOut]


class JudgeDraftOut(Out):
    evaluator: str
    version: Annotated[int, Field(description="The version that it was made from.")]
    status: Annotated[str, Field(description="untested, tested or outdated.")]
    examples: list[ExampleOut]
    held_out: Annotated[int, Field(description="The number of rows that it is tested on.")]
    left: Annotated[int, Field(description="Those that have yet to be tested.")]
    duplicates: Annotated[int, Field(description="Further held-out rows, which repeat one of those.")]
    test: Annotated[DraftTestOut | None, Field(description="Null unless the status is tested.")]
    created_at: datetime


def _examples(ids: list[int], request: Request) -> list[ExampleOut]:
    found = judge_examples.stored(ids, team_id=request.auth.pk)
    return [ExampleOut.of(each, dataset=each.dataset.name) for each in found]


def _find_scope(request: Request, dataset: str, config: str, judge: str) -> ReviewScope:
    if scope := scopes.of_config(find_config(request, dataset, config)).get(judge):
        return scope
    raise Http404("evaluator", f"There is no evaluator “{judge}” in this config.")


def _find_draft(scope: ReviewScope) -> JudgeDraft:
    if draft := improvement.draft_of(scope).first():
        return draft
    raise Http404("draft", f"There is no draft of “{scope.evaluator}” in this config. Make one first.")


def _show(request: Request, scope: ReviewScope) -> JudgeDraftOut:
    draft = _find_draft(scope)
    progress = improvement.progress_of(draft)
    status = (
        "outdated" if improvement.is_outdated(draft, scope) else "untested" if progress.left else "tested"
    )
    given: dict[str, Any] = {
        "evaluator": scope.evaluator.name,
        "version": draft.version.number,
        "status": status,
        "examples": _examples(draft.example_ids, request),
        "held_out": progress.total,
        "left": progress.left,
        "test": show_test(improvement.figures(draft, scope)) if status == "tested" else None,
    }
    return JudgeDraftOut.of(draft, **given)


@router.post(DRAFT, response={201: JudgeDraftOut})
def create_draft(request: Request, dataset: str, config: str, judge: str) -> JudgeDraftOut:
    """Drafts a version of a judge that has a few of its mistakes as examples. It replaces any other draft."""
    scope = _find_scope(request, dataset, config, judge)
    improvement.make_draft(scope)
    return _show(request, scope)


@router.get(DRAFT, response=JudgeDraftOut)
def read_draft(request: Request, dataset: str, config: str, judge: str) -> JudgeDraftOut:
    return _show(request, _find_scope(request, dataset, config, judge))


@router.post(f"{DRAFT}/test", response=JudgeDraftOut)
def continue_draft_test(request: Request, dataset: str, config: str, judge: str) -> JudgeDraftOut:
    """Tests held-out rows for about 40 seconds. Repeat it until `left` is 0; after that it retries errors.

    Calls count towards the budget.
    """
    scope = _find_scope(request, dataset, config, judge)
    improvement.continue_test(_find_draft(scope), scope)
    return _show(request, scope)


@router.post(f"{DRAFT}/accept", response=EvaluatorOut)
def accept_draft(request: Request, dataset: str, config: str, judge: str) -> EvaluatorOut:
    """Makes a tested draft the judge's next version, in every config that follows its edits."""
    return show_evaluator(improvement.accept(_find_draft(_find_scope(request, dataset, config, judge))))


@router.delete(DRAFT, response={204: None})
def discard_draft(request: Request, dataset: str, config: str, judge: str) -> None:
    _find_draft(_find_scope(request, dataset, config, judge)).delete()


@router.get("/evaluators/{evaluator}/examples", response=ExamplesOut)
def read_examples(request: Request, evaluator: str) -> ExamplesOut:
    """The examples that the current version's settings name."""
    version = find(team_evaluators(request), "evaluator", name=evaluator).version
    return ExamplesOut(_examples(judge_examples.ids_of(version), request))
