"""Writing notes on sessions, rows and results, and stepping through the list that they were opened from.

The addresses carry that list's query string. `static/notes.js` has the keys.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from autopop.datasets.search import RowSearch
from autopop.db import paging
from autopop.form_parts.note_forms import EditNoteForm, NewNoteForm
from autopop.models import EvaluationResult, Note, Role, Row, Session
from autopop.notes import store
from autopop.runs.result_search import ResultSearch
from autopop.tables.datasets import RowTable
from autopop.tables.sources import SessionTable
from autopop.teams.flags import EVALUATIONS
from autopop.views import rows
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, invalid_as_bad_request, posted
from autopop.views.datasets import find_dataset
from autopop.views.sessions import SessionSearch, find_session

WRITING = "#write"  # A page that opens with this fragment puts the cursor in the note.


@team_view(Role.EDITOR)
@require_POST
def add_to_session(request: TeamRequest, source: str, session: int) -> HttpResponse:
    found = find_session(request, source, session)
    _save(request, found)
    if "next" in request.POST:
        return redirect(_step_session(request, found, is_back=False) + WRITING)
    return redirect(found.get_absolute_url() + _query(request))


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def add_to_row(request: TeamRequest, dataset: str, row: int) -> HttpResponse:
    found = get_object_or_404(find_dataset(request, dataset).current_rows(), pk=row)
    _save(request, found)
    if "next" in request.POST:
        return redirect(_step_row(request, found, is_back=False) + WRITING)
    page = found.dataset if "open" in request.GET else found
    return redirect(page.get_absolute_url() + _query(request))


@team_view(Role.EDITOR, flag=EVALUATIONS)
@require_POST
def add_to_result(request: TeamRequest, run: int, result: int) -> HttpResponse:
    """The note is on the result's row. A replay's results are about other answers, so they take none."""
    found = _find_result(request, run, result)
    if found.run.is_replay:
        raise BadRequest("To write a note on a replay's answer, review it.")
    _save(request, found.row)
    if "next" in request.POST:
        return redirect(_step_result(request, found, is_back=False) + WRITING)
    return redirect(_result_url(request, found))


@team_view(Role.VIEWER)
def step_session(request: TeamRequest, source: str, session: int, is_back: bool = False) -> HttpResponse:
    return redirect(_step_session(request, find_session(request, source, session), is_back=is_back))


@team_view(Role.VIEWER, flag=EVALUATIONS)
def step_row(request: TeamRequest, dataset: str, row: int, is_back: bool = False) -> HttpResponse:
    found = get_object_or_404(find_dataset(request, dataset).rows, pk=row)
    return redirect(_step_row(request, found, is_back=is_back))


@team_view(Role.VIEWER, flag=EVALUATIONS)
def step_result(request: TeamRequest, run: int, result: int, is_back: bool = False) -> HttpResponse:
    return redirect(_step_result(request, _find_result(request, run, result), is_back=is_back))


@team_view(Role.EDITOR)
def edit(request: TeamRequest, note: int) -> HttpResponse:
    found = get_object_or_404(request.team.notes, pk=note)
    form = EditNoteForm(posted(request), found)
    return form_page(request, form, "notes/form.html", note=found, back=_back(request, found))


@team_view(Role.EDITOR)
def delete(request: TeamRequest, note: int) -> HttpResponse:
    found = get_object_or_404(request.team.notes, pk=note)
    effect = "Its review keeps its verdict." if found.review_id else "Its failure modes stay."
    return delete_page(request, found, delete=store.delete_note, effect=effect, then=_back(request, found))


def _save(request: TeamRequest, subject: Session | Row) -> None:
    """After an error the page stays as it is, with what was typed, and shows the cause."""
    form = NewNoteForm(request.POST, subject)
    if form.is_blank:
        return
    if not form.submit():
        raise BadRequest(" ".join(str(problem) for each in form.errors.values() for problem in each))
    messages.success(request, f"Saved the note on {subject}.")


def _step_session(request: TeamRequest, session: Session, *, is_back: bool) -> str:
    search = SessionSearch.of(request.GET)
    sessions, order = SessionTable.sorted_for_paging(request, session.source.sessions.all())
    found, cursor = _neighbour(request, session, sessions, search.narrow, order, is_back=is_back)
    if found:
        return f"{found.get_absolute_url()}{search.suffix}"
    return session.source.get_absolute_url() + _query(request, cursor=cursor)


def _step_row(request: TeamRequest, row: Row, *, is_back: bool) -> str:
    dataset = row.dataset
    search = RowSearch(dataset, request.GET, besides=rows.PAGE_STATE)
    listed, order = RowTable.sorted_for_paging(request, dataset.current_rows())
    found, cursor = _neighbour(request, row, listed, search.filter_queryset, order, is_back=is_back)
    if found:
        # The table behind the row's panel turns its page only when the row is not on it.
        is_listed = found in rows.found_page(request, dataset, search).items
        cursor = request.GET.get("cursor") if is_listed else paging.cursor_past(row, order, is_back=is_back)
    return dataset.get_absolute_url() + _query(request, cursor=cursor, open=found and found.pk, version=None)


def _find_result(request: TeamRequest, run: int, result: int) -> EvaluationResult:
    return get_object_or_404(get_object_or_404(request.team.runs, pk=run).results, pk=result)


def _result_url(request: TeamRequest, result: EvaluationResult) -> str:
    return reverse("result", args=[request.team.name, result.run_id, result.pk]) + _query(request)


def _step_result(request: TeamRequest, result: EvaluationResult, *, is_back: bool) -> str:
    search = ResultSearch(**{each.name: request.GET.get(each.name, "") for each in fields(ResultSearch)})
    with invalid_as_bad_request():
        if found := search.neighbour(result.run, result, is_back=is_back):
            return _result_url(request, found)
    _say_list_ended(request, is_back=is_back)
    return result.run.get_absolute_url() + _query(request)


def _neighbour(
    request: TeamRequest,
    item: Session | Row,
    among: QuerySet[Any],
    narrow: Callable[[QuerySet[Any]], QuerySet[Any]],
    order: Sequence[str],
    *,
    is_back: bool,
) -> tuple[Any, str | None]:
    """The next match. If there is none so far, it gives the cursor from which the list can search on."""
    with invalid_as_bad_request():
        start = paging.cursor_past(item, order, is_back=is_back)
        page = paging.scan(among, narrow, order=order, cursor=start, limit=1)
    if page.items:
        return page.items[0], None
    if page.searched_to:
        return None, page.previous if is_back else page.next
    _say_list_ended(request, is_back=is_back)
    return None, None


def _say_list_ended(request: TeamRequest, *, is_back: bool) -> None:
    messages.info(request, f"That was the {'first' if is_back else 'last'} of this list.")


def _query(request: TeamRequest, **changes: Any) -> str:
    """The request's query string with its question mark, or nothing. None takes a parameter out."""
    query = request.GET.copy()
    for name, value in changes.items():
        query.setlist(name, [] if value is None else [str(value)])
    return f"?{query.urlencode()}".removesuffix("?")


def _back(request: TeamRequest, note: Note) -> str:
    back = request.GET.get("next", "")
    is_ours = back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)
    return back if is_ours else note.get_absolute_url()
