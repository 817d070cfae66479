from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from autopop.evaluators import KINDS
from autopop.forms import EvaluatorForm
from autopop.models import Evaluator, Role
from autopop.runs.evaluators import delete_evaluator
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, page_of, posted


def find_evaluator(request: TeamRequest, name: str) -> Evaluator:
    return get_object_or_404(request.team.evaluators.select_related("current"), name=name)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest) -> HttpResponse:
    page = page_of(request, request.team.evaluators.select_related("current"), "name")
    return render(request, "evaluators/index.html", {"page": page})


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, evaluator: str) -> HttpResponse:
    found = find_evaluator(request, evaluator)
    context = {
        "evaluator": found,
        "page": page_of(request, found.versions.all(), "-number"),
        "uses": found.uses.select_related("config__dataset__team"),
    }
    return render(request, "evaluators/detail.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def choose_kind(request: TeamRequest) -> HttpResponse:
    return render(request, "evaluators/kinds.html", {"kinds": list(KINDS)})


@team_view(Role.EDITOR, flag=EVALUATIONS)
def create(request: TeamRequest, kind: str) -> HttpResponse:
    if kind not in KINDS:
        raise Http404
    form = EvaluatorForm(posted(request), Evaluator(team=request.team), kind=kind)
    return form_page(request, form, "evaluators/form.html")


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit(request: TeamRequest, evaluator: str) -> HttpResponse:
    found = find_evaluator(request, evaluator)
    form = EvaluatorForm(posted(request), found, kind=found.version.kind)
    return form_page(request, form, "evaluators/form.html", evaluator=found)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, evaluator: str) -> HttpResponse:
    return delete_page(
        request,
        find_evaluator(request, evaluator),
        delete=delete_evaluator,
        effect="It is taken out of every config. Its results stay in their runs.",
        then=reverse("evaluators", args=[request.team.name]),
    )
