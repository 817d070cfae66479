from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from autopop.forms import SourceForm
from autopop.maintenance.deletion import delete_source
from autopop.models import Role, Source
from autopop.tables.sources import SourceTable
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import delete_page, form_page, paged_table, posted


def find_source(request: TeamRequest, name: str) -> Source:
    return get_object_or_404(request.team.sources, name=name)


@team_view(Role.VIEWER)
def index(request: TeamRequest) -> HttpResponse:
    context = paged_table(request, SourceTable, request.team.sources.all())
    return render(request, "sources/index.html", context)


@team_view(Role.EDITOR)
def edit(request: TeamRequest, source: str | None = None) -> HttpResponse:
    found = find_source(request, source) if source else Source(team=request.team)
    return form_page(request, SourceForm(posted(request), found), "sources/form.html", source=found)


@team_view(Role.EDITOR)
def delete(request: TeamRequest, source: str) -> HttpResponse:
    return delete_page(
        request,
        find_source(request, source),
        delete=delete_source,
        is_typed=True,
        effect="Its sessions, and the rules that read it, are deleted too. Rows made from it stay.",
        then=reverse("sources", args=[request.team.name]),
    )
