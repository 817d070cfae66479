"""Choosing, creating and deleting a team, and its API keys and audit log."""

from uuid import uuid4

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache

from autopop.form_parts.team_forms import DeleteTeamForm, KeyForm, TeamForm
from autopop.models import ActorKind, AuditEntry, Role, Team
from autopop.tables.teams import KeyTable
from autopop.teams import audit
from autopop.teams.keys import revoke_key
from autopop.views.access import TeamRequest, UserRequest, signed_in, team_view, teams_of
from autopop.views.common import form_page, page_of, paged_table, posted

FILTERS = ["kind", "actor_kind", "actor", "subject"]


@signed_in
def home(request: UserRequest) -> HttpResponse:
    own = Team.objects.filter(memberships__user=request.user).order_by("is_demo", "name")
    team = own.first() or teams_of(request.user).first()
    return redirect(team) if team else render(request, "teams/none.html")


@signed_in
def create(request: UserRequest) -> HttpResponse:
    if not request.user.is_superuser:
        raise PermissionDenied("Only an operator of this installation can make a team.")
    return form_page(request, TeamForm(posted(request), request.user), "teams/new.html")


@team_view(Role.ADMIN)
def delete(request: TeamRequest) -> HttpResponse:
    form = DeleteTeamForm(posted(request), request.team)
    if form.submit():
        messages.success(request, f"Deleted the team {request.team}.")
        return redirect("home")
    return render(request, "teams/delete.html", {"form": form})


@never_cache
@team_view(Role.ADMIN)
def api_keys(request: TeamRequest) -> HttpResponse:
    form = KeyForm(posted(request), request.team)
    # The secret is shown only in this response. Redirecting first would mean storing it.
    secret = form.submit()
    listing = paged_table(request, KeyTable, request.team.api_keys.all())
    context = {"form": form, "form_token": uuid4(), "secret": secret, **listing}
    return render(request, "teams/keys.html", context)


@team_view(Role.ADMIN)
def revoke_api_key(request: TeamRequest, key: int) -> HttpResponse:
    found = get_object_or_404(request.team.api_keys, pk=key)
    if request.method != "POST":
        return render(request, "teams/revoke_key.html", {"key": found})
    revoke_key(found)
    messages.success(request, f"Revoked {found}.")
    return redirect("keys", request.team.name)


@team_view(Role.ADMIN)
def audit_log(request: TeamRequest) -> HttpResponse:
    wanted = {name: request.GET.get(name, "").strip() for name in FILTERS}
    page = page_of(request, audit.entries(request.team, **wanted), "-id", size=_size)
    context = {
        "page": page,
        "entries": [(entry, audit.lines(entry.before, entry.after)) for entry in page.items],
        "wanted": wanted,
        "is_filtered": any(wanted.values()),
        "kinds": request.team.audit_entries.order_by("kind").values_list("kind", flat=True).distinct(),
        "actor_kinds": ActorKind.choices,
    }
    return render(request, "teams/audit.html", context)


def _size(entry: AuditEntry) -> int:
    return len(str(entry.before)) + len(str(entry.after))
