"""Choosing, making and deleting a team."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import redirect, render

from autopop.form_parts.team_forms import DeleteTeamForm, TeamForm
from autopop.models import Role, Team
from autopop.views.access import TeamRequest, UserRequest, signed_in, team_view, teams_of
from autopop.views.common import form_page, posted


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
