from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from autopop.forms import ConfigForm
from autopop.models import EvaluationConfig, Role
from autopop.runs import overview
from autopop.runs.configs import delete_config
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, page_of, posted
from autopop.views.datasets import find_dataset


def find_config(request: TeamRequest, dataset: str, name: str) -> EvaluationConfig:
    return get_object_or_404(find_dataset(request, dataset).configs, name=name)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    page = page_of(request, found.configs.all(), "name")
    context = {"dataset": found, "page": page, "configs": overview.totals(page.items)}
    return render(request, "configs/index.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit(request: TeamRequest, dataset: str, config: str | None = None) -> HttpResponse:
    if config:
        found = find_config(request, dataset, config)
    else:
        found = EvaluationConfig(dataset=find_dataset(request, dataset))
    form = ConfigForm(posted(request), found, can_automate=request.access.auto_populate)
    if request.htmx:  # asks what the typed paths find, and saves nothing
        return render(request, "configs/form.html", {"form": form, "dataset": found.dataset, "config": found})
    return form_page(request, form, "configs/form.html", dataset=found.dataset, config=found)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, dataset: str, config: str) -> HttpResponse:
    return delete_page(
        request,
        find_config(request, dataset, config),
        delete=delete_config,
        effect="Its unfinished runs are cancelled. Its runs and their results stay in the history.",
        then=reverse("configs", args=[request.team.name, dataset]),
    )
