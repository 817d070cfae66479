"""Listing, editing, masking and deleting datasets, and removing a column."""

from contextlib import suppress

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Exists
from django.http import HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from autopop.analysis.summaries import with_automation
from autopop.form_parts.row_forms import RemoveColumnForm
from autopop.forms import DatasetForm
from autopop.maintenance import masking
from autopop.maintenance.columns import check_removal, columns_of
from autopop.maintenance.deletion import delete_dataset
from autopop.models import Dataset, MaskJob, Role
from autopop.tables.datasets import ColumnTable, DatasetTable
from autopop.teams.flags import EVALUATIONS
from autopop.templatetags.ui import counted
from autopop.text import personal_data
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, paged_table, posted


def find_dataset(request: TeamRequest, name: str) -> Dataset:
    datasets = with_automation(request.team.datasets.all())
    has_topics = Exists(request.team.sources.filter(topics=True))
    return get_object_or_404(datasets.annotate(team_has_topics=has_topics), name=name)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest) -> HttpResponse:
    hidden = () if request.access.auto_populate else ("auto_evals", "rule_count")
    context = paged_table(request, DatasetTable, with_automation(request.team.datasets.all()), exclude=hidden)
    return render(request, "datasets/index.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit(request: TeamRequest, dataset: str | None = None) -> HttpResponse:
    found = find_dataset(request, dataset) if dataset else Dataset(team=request.team)
    form = DatasetForm(posted(request), found)
    response = form_page(request, form, "datasets/form.html", dataset=found)
    is_saved = isinstance(response, HttpResponseRedirect)
    if is_saved and found.last_number and set(form.instance.masks) - set(found.masks):
        return redirect("edit_masking", request.team.name, form.instance.name)
    return response


@team_view(Role.EDITOR, flag=EVALUATIONS)
def mask(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    if request.method == "POST":
        with suppress(ValidationError):  # The page says that there are no masks.
            masking.start(found)
        return redirect(request.path)
    context = {
        "dataset": found,
        "job": MaskJob.objects.filter(dataset=found).first(),
        "kinds": [label for kind, label in personal_data.KINDS.items() if kind in found.masks],
    }
    return render(request, "datasets/mask.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, dataset: str) -> HttpResponse:
    return delete_page(
        request,
        find_dataset(request, dataset),
        delete=delete_dataset,
        is_typed=True,
        effect="Its rows, rules, configs, runs and results are deleted too. Sessions stay in their sources. "
        "A judge that has examples from it loses them, and the reasons that it gave with them.",
        then=reverse("datasets", args=[request.team.name]),
    )


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete_column(request: TeamRequest, dataset: str) -> HttpResponse:
    """Asks before removing the `column` that the address names. Without one, it lists the columns."""
    found = find_dataset(request, dataset)
    columns = columns_of(found)
    if "column" not in request.GET:
        context: dict[str, object] = {"dataset": found, "table": ColumnTable(columns.values(), request)}
        return render(request, "datasets/columns.html", context)
    name = request.GET["column"]
    try:
        if name not in columns:
            raise ValidationError(
                f"The dataset has no column “{name[:200]}”. It may have been removed already."
            )
        check_removal(found, name)
    except ValidationError as error:
        messages.error(request, " ".join(error.messages))
        return redirect(request.path)
    form = RemoveColumnForm(posted(request), found, name)
    progress = form.submit()
    if progress and not progress.cursor:
        messages.success(request, f"Removed the column “{name}” from {counted(progress.changed, 'row')}.")
        return redirect(found)
    context = {"form": form, "dataset": found, "column": columns[name], "progress": progress}
    return render(request, "datasets/remove_column.html", context)
