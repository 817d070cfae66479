"""Reading a dataset's rows: the table with its search and side panel, and a row's own page."""

from collections.abc import Collection
from typing import Any

from django import forms
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import F, prefetch_related_objects
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from autopop.analysis.summaries import scores_by_row
from autopop.datasets import histories
from autopop.datasets.search import RowSearch
from autopop.db import paging
from autopop.errors import TooSlow
from autopop.models import Dataset, Role
from autopop.tables.datasets import RowTable
from autopop.teams.flags import EVALUATIONS
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import PAGE_BYTES, PAGE_ITEMS, page_of
from autopop.views.datasets import find_dataset

LISTED_COLUMNS = 4
LISTED_VERSIONS = 50
# Default cells that are long, or much the same in every row. The side panel has them.
BACKGROUND = {"history", "messages", "system", "context", "metadata"}
# What the address holds besides the search.
PAGE_STATE = ("cursor", "sort", "show", "pick", "open", "version")


def ids_in(request: TeamRequest, name: str) -> list[int]:
    try:
        return list(
            map(forms.IntegerField(min_value=0, max_value=2**63 - 1).clean, request.GET.getlist(name))
        )
    except ValidationError:
        raise BadRequest(f"In the address, “{name}” takes an id, such as 7.") from None


def listed_columns(dataset: Dataset, chosen: Collection[str] = ()) -> list[str]:
    return [name for name in dataset.columns if name in chosen] or usual_columns(dataset.columns)


def usual_columns(columns: list[str]) -> list[str]:
    return ([name for name in columns if name not in BACKGROUND] or columns)[:LISTED_COLUMNS]


def _found_page(request: TeamRequest, dataset: Dataset, search: RowSearch) -> paging.Page[Any]:
    rows, order = RowTable.sorted_for_paging(request, dataset.current_rows())
    sized = rows.annotate(size=F("version__size"))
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


def _row_context(dataset: Dataset, row_id: int, version_id: int | None) -> dict[str, Any]:
    row = get_object_or_404(dataset.rows.select_related("rule", "session__source__team"), pk=row_id)
    shown = get_object_or_404(row.versions, pk=row.version_id if version_id is None else version_id)
    return {
        "row": row,
        "version": shown,
        "cut_columns": histories.cut_columns([shown.pk])[shown.pk] if row.turn else [],
        "longer_columns": [name for name, path in (shown.history_columns or {}).items() if path],
        "versions": list(row.versions.order_by("-id").values("id", "created_at")[:LISTED_VERSIONS]),
        "most_versions": LISTED_VERSIONS,
        "results": scores_by_row([row.pk])[row.pk] if shown.pk == row.version_id else [],
    }


@team_view(Role.VIEWER, flag=EVALUATIONS)
def index(request: TeamRequest, dataset: str) -> HttpResponse:
    found = find_dataset(request, dataset)
    # The form sends its empty fields too.
    if blank := [name for name in RowSearch.base_filters if request.GET.getlist(name) == [""]]:
        query = request.GET.copy()
        for name in blank:
            del query[name]
        return redirect(f"{request.path}?{query.urlencode()}".removesuffix("?"))

    search = RowSearch(found, request.GET, besides=PAGE_STATE)
    page = _found_page(request, found, search)
    prefetch_related_objects(page.items, "version")
    picked, opened = set(ids_in(request, "pick")), next(iter(ids_in(request, "open")), None)
    columns = listed_columns(found, request.GET.getlist("show"))
    table = RowTable(
        page,
        request,
        columns=columns,
        results=scores_by_row(row.pk for row in page.items),
        picked=picked if request.access.can_edit else None,
        open_id=opened,
    )
    context = {
        "dataset": found,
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
        context |= _row_context(found, opened, next(iter(ids_in(request, "version")), None))
    return render(request, "datasets/rows.html", context)


@team_view(Role.VIEWER, flag=EVALUATIONS)
def detail(request: TeamRequest, dataset: str, row: int, version: int | None = None) -> HttpResponse:
    """The row as it stands or, for a run's sake, as it was at one version."""
    found = find_dataset(request, dataset)
    context = {"dataset": found, **_row_context(found, row, version)}
    if request.GET.get("history") == "whole":
        context["whole_cells"] = histories.whole_cells(context["version"])
    return render(request, "datasets/row.html", context)
