"""Datasets, and their rows."""

from django.db.models import F, prefetch_related_objects
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from autopop.datasets.manage import delete_dataset
from autopop.models import Dataset, Role
from autopop.runs.overview import with_automation
from autopop.runs.summaries import scores_by_row
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, page_of, posted
from autopop.views.dataset_form import DatasetForm

LISTED_COLUMNS = 4
# Default cells that are long, or much the same in every row. A row's own page has them.
BACKGROUND = {"history", "messages", "system", "context", "metadata"}


def find_dataset(request: TeamRequest, name: str) -> Dataset:
    return get_object_or_404(with_automation(request.team.datasets.all()), name=name)


def listed_columns(dataset: Dataset) -> list[str]:
    return ([name for name in dataset.columns if name not in BACKGROUND] or dataset.columns)[:LISTED_COLUMNS]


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
        effect="Its rows, rules, configs, runs and results are deleted too. Sessions stay in their sources.",
        then=reverse("datasets", args=[request.team.name]),
    )


@team_view(Role.VIEWER, flag=EVALUATIONS)
def rows(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    sized = found.current_rows().annotate(size=F("version__size"))
    page = page_of(request, sized, "-id", size=lambda row: row.size)
    prefetch_related_objects(page.items, "version")
    context = {
        "dataset": found,
        "page": page,
        "columns": listed_columns(found),
        "scores": scores_by_row(row.pk for row in page.items),
    }
    return render(request, "datasets/rows.html", context)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def row(request: TeamRequest, dataset: str, row: int, version: int | None = None) -> HttpResponse:
    """The row as it stands or, for a run's sake, as it was at one version."""
    rows = find_dataset(request, dataset).rows.select_related("rule", "session__source__team")
    found = get_object_or_404(rows, pk=row)
    shown = get_object_or_404(found.versions, pk=found.version_id if version is None else version)
    scores = scores_by_row([found.pk])[found.pk] if shown.pk == found.version_id else []
    return render(request, "datasets/row.html", {"row": found, "version": shown, "scores": scores})
