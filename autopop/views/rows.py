"""A dataset's rows: searching and reading them, and changing them by hand.

The edit pages carry the list's query string, so that they can lead back to the same search and page.
"""

from collections.abc import Collection, Sequence
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import prefetch_related_objects
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from autopop.analysis.summaries import scores_by_row
from autopop.datasets import histories, snapshots
from autopop.datasets.bulk_edits import RowSelection
from autopop.datasets.rows import delete_rows
from autopop.datasets.search import RowSearch
from autopop.db import paging
from autopop.errors import TooSlow
from autopop.form_parts.row_forms import BulkAction, BulkForm, PasteForm, RowForm
from autopop.models import Dataset, Note, Role, Row, RowVersion, Snapshot
from autopop.tables.datasets import RowTable
from autopop.teams.flags import EVALUATIONS
from autopop.templatetags.ui import counted
from autopop.text import jsontext
from autopop.views import weights
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import PAGE_BYTES, PAGE_ITEMS, delete_page, notes_context, page_of, posted
from autopop.views.datasets import find_dataset

LISTED_COLUMNS = 4
LISTED_VERSIONS = 50
# Default cells that are long, or much the same in every row. The side panel has them.
UNLISTED_COLUMNS = {"history", "messages", "system", "context", "metadata"}
# The query parameters that are not part of the search.
PAGE_STATE = ("cursor", "sort", "show", "pick", "open", "version")


def ids_in(request: TeamRequest, name: str) -> list[int]:
    try:
        return list(
            map(forms.IntegerField(min_value=0, max_value=2**63 - 1).clean, request.GET.getlist(name))
        )
    except ValidationError:
        raise BadRequest(f"In the address, “{name}” takes an id, such as 7.") from None


def snapshot_in(request: TeamRequest, dataset: Dataset) -> Snapshot | None:
    """The snapshot that the address names, if it names one."""
    if (name := request.GET.get("snapshot")) is None:
        return None
    return get_object_or_404(dataset.snapshots, name=jsontext.storable(name))


def listed_columns(dataset: Dataset | Snapshot, chosen: Collection[str] = ()) -> list[str]:
    return [name for name in dataset.columns if name in chosen] or default_columns(dataset.columns)


def default_columns(columns: list[str]) -> list[str]:
    return ([name for name in columns if name not in UNLISTED_COLUMNS] or columns)[:LISTED_COLUMNS]


def found_page(request: TeamRequest, dataset: Dataset, search: RowSearch) -> paging.Page[Any]:
    rows, order = RowTable.sorted_for_paging(request, snapshots.rows_of(dataset, search.snapshot))
    sized = rows.annotate(
        size=snapshots.of_version(search.snapshot, "size"), shown_id=snapshots.of_version(search.snapshot)
    )
    if not search.is_set:
        return page_of(request, sized, *order, size=lambda row: row.size)
    try:
        if not search.errors:
            return paging.scan(
                sized,
                search.filter_queryset,
                order=order,
                cursor=request.GET.get("cursor"),
                limit=PAGE_ITEMS,
                fullness=lambda row: row.size / PAGE_BYTES,
            )
    except TooSlow:
        search.form.add_error(None, "The search took too long. Choose one column, or a range of time.")
    except ValidationError as error:
        raise BadRequest(*error.messages) from None
    return paging.Page([], next=None, previous=None)


def row_context(
    request: TeamRequest, dataset: Dataset, row_id: int, version_id: int | None
) -> dict[str, Any]:
    row = get_object_or_404(dataset.rows.select_related("rule", "session__source__team"), pk=row_id)
    shown = get_object_or_404(row.versions, pk=row.version_id if version_id is None else version_id)
    notes = notes_context(request, Note.objects.of_row(row))
    for note in notes["notes"]:
        note.masked_for(dataset)
    return notes | {
        "row": row,
        "version": shown,
        "cut_columns": histories.cut_columns([shown.pk])[shown.pk] if row.turn else [],
        "longer_columns": [name for name, path in (shown.history_columns or {}).items() if path],
        "versions": list(row.versions.order_by("-id").values("id", "created_at")[:LISTED_VERSIONS]),
        "weights": weights.of_rows(dataset, [row.pk]),
        "most_versions": LISTED_VERSIONS,
        "results": scores_by_row([row.pk])[row.pk] if shown.pk == row.version_id else [],
    }


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    # The search form submits its empty fields too. Redirecting keeps them out of the address.
    if blank := [name for name in RowSearch.base_filters if request.GET.getlist(name) == [""]]:
        query = request.GET.copy()
        for name in blank:
            del query[name]
        return redirect(f"{request.path}?{query.urlencode()}".removesuffix("?"))

    snapshot = snapshot_in(request, found)
    search = RowSearch(found, request.GET, besides=[*PAGE_STATE, "snapshot"], snapshot=snapshot)
    page = found_page(request, found, search)
    for row in page.items:
        row.version_id = row.shown_id
    prefetch_related_objects(page.items, "version")
    picked, opened = set(ids_in(request, "pick")), next(iter(ids_in(request, "open")), None)
    columns = listed_columns(snapshot or found, request.GET.getlist("show"))
    table = RowTable(
        page,
        request,
        columns=columns,
        results=None if snapshot else scores_by_row(row.pk for row in page.items),
        picked=picked if request.access.can_edit and not snapshot else None,
        open_id=opened,
        weights=None if snapshot else weights.of_rows(found, [row.pk for row in page.items]),
    )
    context: dict[str, Any] = {
        "dataset": found,
        "snapshot": snapshot,
        "page": page,
        "search": search,
        "has_more_filters": bool((search.data.keys() | search.errors.keys()) - {"q", "column", "outcome"}),
        "columns": columns,
        "shown": request.GET.getlist("show"),
        "table": table,
        "picked": picked,
        "picked_elsewhere": sorted(picked - {row.pk for row in page.items}),
    }
    if page.searched_to:
        context["searched_to"] = found.rows.get(pk=page.searched_to[0])
        context["goes_back"] = page.searched_onward == table.order_by[0].is_descending
    if opened is not None:
        version_ids = ids_in(request, "version")
        if snapshot:
            version_ids += snapshot.rows().filter(pk=opened).values_list(snapshot.of_version(), flat=True)
        context |= row_context(request, found, opened, next(iter(version_ids), None))
    return render(request, "snapshots/rows.html" if snapshot else "rows/index.html", context)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, dataset: str, row: int, version: int | None = None) -> HttpResponse:
    """The row's current version, or the earlier one that a run links to."""
    found = find_dataset(request, dataset)
    context = {"dataset": found, **row_context(request, found, row, version)}
    if request.GET.get("history") == "whole":
        context["whole_cells"] = histories.whole_cells(context["version"])
    return render(request, "rows/detail.html", context)


def table_url(request: TeamRequest, dataset: Dataset, *without: str, open: int | None = None) -> str:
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
        return redirect(table_url(request, form.dataset, open=saved.pk))
    back = table_url(request, form.dataset, open=row.pk if row else None)
    context = {"form": form, "dataset": form.dataset, "row": row, "back": back}
    return render(request, "rows/form.html", context)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def add(request: TeamRequest, dataset: str) -> HttpResponse:
    return _row_form_page(request, RowForm(posted(request), find_dataset(request, dataset)), None)


@team_view(Role.EDITOR, flag=EVALUATIONS)
def edit(request: TeamRequest, dataset: str, row: int) -> HttpResponse:
    found = find_dataset(request, dataset)
    if request.method != "POST":
        edited = get_object_or_404(found.current_rows(), pk=row)
        return _row_form_page(request, RowForm(None, found, edited.version), edited)
    # Deleted rows are found too, so that the form can be shown again with what was typed.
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
    return render(request, "rows/paste.html", {"form": form, "dataset": found})


@team_view(Role.EDITOR, flag=EVALUATIONS)
def delete(request: TeamRequest, dataset: str, row: int) -> HttpResponse:
    found = find_dataset(request, dataset)
    return delete_page(
        request,
        get_object_or_404(found.current_rows(), pk=row),
        delete=lambda gone: delete_rows(dataset=found, rows=Row.objects.filter(pk=gone.pk)),
        effect="No rule adds it again. Runs that scored it keep their results.",
        then=table_url(request, found),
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


def chosen_rows(
    request: TeamRequest, dataset: Dataset, *, besides: Sequence[str] = (), to_erase: bool = False
) -> RowSelection:
    """The picked rows or, with `all=true` and none picked, all that match."""
    search = RowSearch(dataset, request.GET, besides=[*PAGE_STATE, "all", *besides])
    if search.errors:
        problems = " ".join(problem for found in search.errors.values() for problem in found)
        raise BadRequest(f"Nothing was changed, because the search is not valid. {problems}")
    picked = ids_in(request, "pick")
    takes_all = not picked and request.GET.get("all") == "true"
    return RowSelection(dataset, search, None if takes_all else picked, dataset.last_number, to_erase)


def _bulk_page(request: TeamRequest, dataset: Dataset, *, action: BulkAction) -> HttpResponse:
    """Ask, then change the chosen rows."""
    selection = chosen_rows(request, dataset, to_erase=action == "erase")
    search = selection.search
    form = BulkForm(posted(request), selection, action=action)
    progress = form.submit()
    if progress and not progress.cursor:
        verb = {"edit": "Changed", "delete": "Deleted", "erase": "Erased"}[action]
        messages.success(request, f"{verb} {counted(progress.changed, 'row')}.")
        return redirect(table_url(request, dataset, "pick", "cursor"))
    context = {
        "form": form,
        "action": action,
        "dataset": dataset,
        "selection": selection,
        "conditions": [(search.form[name].label, value) for name, value in search.data.items()],
        "progress": progress,
        "count": 0 if progress else selection.count(),
        "last_number": request.POST.get("last_number", dataset.last_number),
        "back": table_url(request, dataset),
    }
    return render(request, "rows/bulk.html", context)
