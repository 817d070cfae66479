from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from autopop.models import Dataset, Role
from autopop.runs.overview import with_automation
from autopop.teams.flags import EVALUATIONS
from autopop.upkeep.deletion import delete_dataset
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, page_of, posted
from autopop.views.dataset_form import DatasetForm


def find_dataset(request: TeamRequest, name: str) -> Dataset:
    return get_object_or_404(with_automation(request.team.datasets.all()), name=name)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest) -> HttpResponse:
    page = page_of(request, with_automation(request.team.datasets.all()), "name")
    return render(request, "datasets/index.html", {"page": page})


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit(request: TeamRequest, dataset: str | None = None) -> HttpResponse:
    found = find_dataset(request, dataset) if dataset else Dataset(team=request.team)
    return form_page(request, DatasetForm(posted(request), found), "datasets/form.html", dataset=found)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, dataset: str) -> HttpResponse:
    return delete_page(
        request,
        find_dataset(request, dataset),
        delete=delete_dataset,
        is_typed=True,
        effect="Its rows, rules, configs, runs and results are deleted too. Sessions stay in their sources.",
        then=reverse("datasets", args=[request.team.name]),
    )
