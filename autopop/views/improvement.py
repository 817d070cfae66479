"""The page on which a judge is improved from its reviews."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import redirect, render

from autopop.evaluators.judge import LlmJudge
from autopop.models import JudgeDraft, Role
from autopop.reviews import examples, improvement
from autopop.reviews.scopes import ReviewScope
from autopop.runs import judge_examples
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import invalid_as_message
from autopop.views.configs import find_config
from autopop.views.reviews import find_scope

STEP_SECONDS = 2  # The page shows its progress this often, unless a call takes longer.


@team_view(Role.EDITOR, flag=EVALUATIONS)
def improve(request: TeamRequest, dataset: str, config: str, evaluator: str) -> HttpResponse:
    scope = find_scope(find_config(request, dataset, config), evaluator)
    if request.method != "POST":
        return _page(request, scope)
    with invalid_as_message(request):
        if response := _act(request, scope, request.POST.get("action")):
            return response
    return redirect(request.path)


def _act(request: TeamRequest, scope: ReviewScope, action: str | None) -> HttpResponse | None:
    if action == "draft":
        improvement.make_draft(scope)
        return None
    draft = improvement.draft_of(scope).first()
    if draft is None or str(draft.pk) != request.POST.get("draft"):
        raise ValidationError("That draft has been accepted, discarded or replaced.")
    if action == "test":
        improvement.continue_test(draft, scope, seconds=STEP_SECONDS)
        if improvement.progress_of(draft).left:
            return _page(request, scope, is_testing=True)
    elif action == "accept":
        judge = improvement.accept(draft)
        effect = "It scores new rows from now on. Start a full run to score the others again."
        if scope.config.evaluators.filter(evaluator=judge, pinned_version__isnull=False).exists():
            effect = f"This config still pins version {scope.version.number}. Edit it to use the new one."
        messages.success(request, f"Saved version {judge.version.number} of {judge}. {effect}")
        return redirect(scope.config)
    elif action == "discard":
        draft.delete()
        messages.success(request, f"Discarded the draft. {scope.evaluator} is unchanged.")
    return None


def _page(request: TeamRequest, scope: ReviewScope, *, is_testing: bool = False) -> HttpResponse:
    draft = improvement.draft_of(scope).first()
    context = {
        "dataset": scope.config.dataset,
        "config": scope.config,
        "scope": scope,
        "is_judge": scope.version.kind == LlmJudge.kind,
        "new_examples": examples.NEW_EXAMPLES,
        "is_testing": is_testing,
    }
    return render(request, "evaluators/improve.html", context | (_about(draft, scope) if draft else {}))


def _about(draft: JudgeDraft, scope: ReviewScope) -> dict[str, Any]:
    progress, is_outdated = improvement.progress_of(draft), improvement.is_outdated(draft, scope)
    test = None if is_outdated or progress.left else improvement.figures(draft, scope)
    return {
        "draft": draft,
        "is_outdated": is_outdated,
        "progress": progress,
        "examples": judge_examples.stored(draft.example_ids, team_id=scope.config.dataset.team_id),
        "dropped": len(set(judge_examples.ids_of(draft.version)).difference(draft.example_ids)),
        "test": test,
        "changed": progress.total - test.tried if test else 0,
    }
