"""Choosing a column, seeing what uses it, and removing it."""

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.shortcuts import redirect, render

from autopop.form_parts.row_forms import RemoveColumnForm
from autopop.maintenance.columns import check_removal, columns_of
from autopop.models import Role
from autopop.tables.datasets import ColumnTable
from autopop.teams.flags import EVALUATIONS
from autopop.templatetags.ui import counted
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import posted
from autopop.views.datasets import find_dataset


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, dataset: str) -> HttpResponse:
    """With no `column` in the address, it lists them all."""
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
