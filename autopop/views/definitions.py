"""A team's definitions, as a file to keep in git."""

from django.http import HttpResponse
from django.shortcuts import render

from autopop.api.definitions import YAML, export
from autopop.models import Role
from autopop.views.access import TeamRequest, team_view

SHOWN_CHARACTERS = 50_000


@team_view(Role.ADMIN)
def detail(request: TeamRequest) -> HttpResponse:
    text = export.as_yaml(request.team)
    context = {
        "text": text[:SHOWN_CHARACTERS],
        "is_cut": len(text) > SHOWN_CHARACTERS,
        "url": request.build_absolute_uri("/").rstrip("/"),
    }
    return render(request, "teams/definitions.html", context)


@team_view(Role.ADMIN)
def download(request: TeamRequest) -> HttpResponse:
    headers = {"Content-Disposition": 'attachment; filename="autopop.yaml"'}
    return HttpResponse(export.as_yaml(request.team), f"{YAML}; charset=utf-8", headers=headers)
