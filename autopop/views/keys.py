"""A team's API keys."""

from uuid import uuid4

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache

from autopop.form_parts.team_forms import KeyForm
from autopop.models import Role
from autopop.tables.teams import KeyTable
from autopop.teams.keys import revoke_key
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import paged_table, posted


@never_cache
@team_view(Role.ADMIN)
def index(request: TeamRequest) -> HttpResponse:
    form = KeyForm(posted(request), request.team)
    # Shown in this answer alone. To redirect first, the secret would have to be stored.
    secret = form.submit()
    listing = paged_table(request, KeyTable, request.team.api_keys.all())
    context = {"form": form, "form_token": uuid4(), "secret": secret, **listing}
    return render(request, "teams/keys.html", context)


@team_view(Role.ADMIN)
def revoke(request: TeamRequest, key: int) -> HttpResponse:
    found = get_object_or_404(request.team.api_keys, pk=key)
    if request.method != "POST":
        return render(request, "teams/revoke_key.html", {"key": found})
    revoke_key(found)
    messages.success(request, f"Revoked {found}.")
    return redirect("keys", request.team.name)
