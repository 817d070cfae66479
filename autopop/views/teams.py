"""Choosing, making and deleting a team."""

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpResponse
from django.shortcuts import redirect, render

from autopop.form_parts.base import CoreForm
from autopop.form_parts.fields import NameField
from autopop.maintenance import deletion
from autopop.models import Role, Team
from autopop.teams import accounts
from autopop.views.access import TeamRequest, UserRequest, signed_in, team_view, teams_of
from autopop.views.common import form_page, posted


class TeamForm(CoreForm, forms.Form):
    name = NameField()

    def __init__(self, request: UserRequest) -> None:
        super().__init__(posted(request))
        self.user = request.user

    def store(self) -> Team:
        return accounts.create_team(name=self.cleaned_data["name"], admin=self.user)


class DeleteTeamForm(CoreForm, forms.Form):
    name = forms.CharField(label="Type the team's name to confirm")

    def __init__(self, request: TeamRequest) -> None:
        super().__init__(posted(request))
        self.team = request.team

    def store(self) -> Team:
        if self.cleaned_data["name"] != self.team.name:
            raise ValidationError({"name": f"That is not this team's name. Type {self.team.name}."})
        deletion.delete_team(self.team)
        return self.team


@signed_in
def home(request: UserRequest) -> HttpResponse:
    own = Team.objects.filter(memberships__user=request.user).order_by("is_demo", "name")
    team = own.first() or teams_of(request.user).first()
    return redirect(team) if team else render(request, "teams/none.html")


@signed_in
def create(request: UserRequest) -> HttpResponse:
    if not request.user.is_superuser:
        raise PermissionDenied("Only an operator of this installation can make a team.")
    return form_page(request, TeamForm(request), "teams/new.html")


@team_view(Role.ADMIN)
def delete(request: TeamRequest) -> HttpResponse:
    form = DeleteTeamForm(request)
    if form.submit():
        messages.success(request, f"Deleted the team {request.team}.")
        return redirect("home")
    return render(request, "teams/delete.html", {"form": form})
