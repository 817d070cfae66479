"""Choosing a column, seeing what uses it, and removing it."""

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render

from autopop.datasets.selection import Progress
from autopop.form_parts.base import CoreForm
from autopop.maintenance.columns import check_removal, columns_of, remove_column
from autopop.models import Dataset, Role
from autopop.teams.flags import EVALUATIONS
from autopop.templatetags.ui import counted
from autopop.views import row_forms
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import posted
from autopop.views.datasets import find_dataset


class RemovalForm(CoreForm, forms.Form):
    """One step of the removal. The page sends it again until no row is left."""

    cursor = forms.CharField(required=False)
    done = forms.IntegerField(min_value=0, required=False)

    def __init__(self, data: QueryDict | None, dataset: Dataset, column: str) -> None:
        super().__init__(data)
        self.dataset, self.column = dataset, column

    def store(self) -> Progress:
        typed = self.cleaned_data
        step = remove_column(
            self.dataset, self.column, cursor=typed["cursor"], seconds=row_forms.STEP_SECONDS
        )
        return Progress(step.changed + (typed["done"] or 0), step.cursor)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, dataset: str) -> HttpResponse:
    """With no `column` in the address, it lists them all."""
    found = find_dataset(request, dataset)
    columns = columns_of(found)
    if "column" not in request.GET:
        return render(request, "datasets/columns.html", {"dataset": found, "columns": list(columns.values())})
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
    form = RemovalForm(posted(request), found, name)
    progress = form.submit()
    if progress and not progress.cursor:
        messages.success(request, f"Removed the column “{name}” from {counted(progress.changed, 'row')}.")
        return redirect(found)
    context = {"form": form, "dataset": found, "column": columns[name], "progress": progress}
    return render(request, "datasets/remove_column.html", context)
