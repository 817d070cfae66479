"""Adding, editing and deleting rows by hand. Each address carries the table's own, for the way back."""

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from autopop.datasets.bulk_edits import RowSelection
from autopop.datasets.rows import delete_rows
from autopop.datasets.search import RowSearch
from autopop.form_parts.row_forms import BulkAction, BulkForm, PasteForm, RowForm
from autopop.models import Dataset, Role, Row, RowVersion
from autopop.teams.flags import EVALUATIONS
from autopop.templatetags.ui import counted
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, posted
from autopop.views.datasets import find_dataset
from autopop.views.rows import PAGE_STATE, ids_in


def _table_url(request: TeamRequest, dataset: Dataset, *without: str, open: int | None = None) -> str:
    query = request.GET.copy()
    for name in ("all", "open", "version", *without):
        query.pop(name, None)
    if open:
        query["open"] = str(open)
    return f"{dataset.get_absolute_url()}?{query.urlencode()}".removesuffix("?")


def _posted_version(request: TeamRequest, row: Row, name: str) -> RowVersion:
    try:
        return get_object_or_404(row.versions, pk=int(request.POST.get(name, "")))
    except ValueError:
        raise BadRequest("The form does not say which version it edits. Open it again.") from None


def _row_form_page(request: TeamRequest, form: RowForm, row: Row | None) -> HttpResponse:
    if saved := form.submit():
        messages.success(request, f"Saved {saved}.")
        return redirect(_table_url(request, form.dataset, open=saved.pk))
    back = _table_url(request, form.dataset, open=row.pk if row else None)
    context = {"form": form, "dataset": form.dataset, "row": row, "back": back}
    return render(request, "datasets/row_form.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def add(request: TeamRequest, dataset: str) -> HttpResponse:
    return _row_form_page(request, RowForm(posted(request), find_dataset(request, dataset)), None)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit(request: TeamRequest, dataset: str, row: int) -> HttpResponse:
    found = find_dataset(request, dataset)
    if request.method != "POST":
        edited = get_object_or_404(found.current_rows(), pk=row)
        return _row_form_page(request, RowForm(None, found, edited.version), edited)
    # Even a deleted row, so that what was typed is shown again.
    edited = get_object_or_404(found.rows, pk=row)
    form = RowForm(request.POST, found, _posted_version(request, edited, "base"))
    form.seen = _posted_version(request, edited, "seen")
    return _row_form_page(request, form, edited)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def paste(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    form = PasteForm(posted(request), found)
    if added := form.submit():
        messages.success(request, f"Added {counted(added, 'row')}.")
        return redirect(found)
    return render(request, "datasets/paste.html", {"form": form, "dataset": found})


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, dataset: str, row: int) -> HttpResponse:
    found = find_dataset(request, dataset)
    return delete_page(
        request,
        get_object_or_404(found.current_rows(), pk=row),
        delete=lambda gone: delete_rows(dataset=found, rows=Row.objects.filter(pk=gone.pk)),
        effect="No rule adds it again. Runs that scored it keep their results.",
        then=_table_url(request, found),
    )


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit_many(request: TeamRequest, dataset: str) -> HttpResponse:
    return _bulk_page(request, find_dataset(request, dataset), action="edit")


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete_many(request: TeamRequest, dataset: str) -> HttpResponse:
    return _bulk_page(request, find_dataset(request, dataset), action="delete")


@team_view(Role.ADMIN, flag=EVALUATIONS)
def erase_many(request: TeamRequest, dataset: str) -> HttpResponse:
    return _bulk_page(request, find_dataset(request, dataset), action="erase")


def _bulk_page(request: TeamRequest, dataset: Dataset, *, action: BulkAction) -> HttpResponse:
    """Ask, then change the picked rows or, with `all=true` and none picked, all that match."""
    search = RowSearch(dataset, request.GET, besides=[*PAGE_STATE, "all"])
    if search.errors:
        problems = " ".join(problem for found in search.errors.values() for problem in found)
        raise BadRequest(f"Nothing was changed, because the search is not valid. {problems}")
    picked = ids_in(request, "pick")
    takes_all = not picked and request.GET.get("all") == "true"
    selection = RowSelection(
        dataset, search, None if takes_all else picked, dataset.last_number, to_erase=action == "erase"
    )
    form = BulkForm(posted(request), selection, action=action)
    progress = form.submit()
    if progress and not progress.cursor:
        verb = {"edit": "Changed", "delete": "Deleted", "erase": "Erased"}[action]
        messages.success(request, f"{verb} {counted(progress.changed, 'row')}.")
        return redirect(_table_url(request, dataset, "pick", "cursor"))
    context = {
        "form": form,
        "action": action,
        "dataset": dataset,
        "selection": selection,
        "conditions": [(search.form[name].label, value) for name, value in search.data.items()],
        "progress": progress,
        "count": selection.count() if not progress and (takes_all or picked) else 0,
        "last_number": request.POST.get("last_number", dataset.last_number),
        "back": _table_url(request, dataset),
    }
    return render(request, "datasets/bulk.html", context)
