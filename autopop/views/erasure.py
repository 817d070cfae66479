"""Erasing a session, an end user or a row."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from autopop.form_parts.team_forms import EraseUserForm
from autopop.maintenance import erasure
from autopop.models import Role
from autopop.teams.flags import EVALUATIONS
from autopop.templatetags.ui import counted
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import posted
from autopop.views.datasets import find_dataset
from autopop.views.sessions import find_session


@team_view(Role.ADMIN)
def erase_session(request: TeamRequest, source: str, session: int) -> HttpResponse:
    found = find_session(request, source, session)
    if request.method != "POST":
        return render(request, "erasure/session.html", {"session": found})
    _report(request, erasure.erase_session(found.source, found.external_id))
    return redirect(found.source)


@team_view(Role.ADMIN)
def erase_user(request: TeamRequest) -> HttpResponse:
    form = EraseUserForm(posted(request), initial={"user": request.GET.get("user")})
    if not form.is_valid():
        return render(request, "erasure/user.html", {"form": form})
    _report(request, erasure.erase_user(request.team, form.cleaned_data["user"]))
    return redirect("erase_user", request.team.name)


@team_view(Role.ADMIN, flag=EVALUATIONS)
def erase_row(request: TeamRequest, dataset: str, row: int) -> HttpResponse:
    found = find_dataset(request, dataset)
    chosen = get_object_or_404(found.rows, pk=row)
    if request.method != "POST":
        return render(request, "erasure/row.html", {"dataset": found, "row": chosen})
    erased = erasure.erase_rows(dataset=found, rows=found.rows.filter(pk=row))
    messages.success(request, f"Erased {counted(erased, 'row')}.")
    return redirect(found)


def _report(request: TeamRequest, erased: erasure.Erased) -> None:
    if erased.rules:
        names = ", ".join(erased.rules)
        messages.warning(
            request, f"Erased values were taken out of these rules' filters. Check them: {names}."
        )
    if any(erased):
        words = f"Erased. Sessions: {erased.sessions:,}. Rows: {erased.rows:,}."
        if erased.feedback:
            words += f" Their feedback was taken off {counted(erased.feedback, 'other session')}."
        messages.success(request, words)
    else:
        messages.warning(
            request, "No session or row was stored under that id. Check its spelling and letter case."
        )
