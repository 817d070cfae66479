"""A team's home and settings."""

from typing import Any
from uuid import uuid4

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache

from autopop.forms import NAME_HELP, CoreForm
from autopop.models import ApiKey, EvaluationConfig, KeyScope, Role, Rule, Team
from autopop.runs import overview
from autopop.tables import RunTable, listed_runs
from autopop.teams import accounts
from autopop.teams.keys import create_key
from autopop.views.access import TeamRequest, UserRequest, signed_in, team_view, teams_of
from autopop.views.common import delete_page, form_page, page_of, posted

AT_A_GLANCE = 5


class TeamForm(CoreForm, forms.Form):
    name = forms.CharField(help_text=NAME_HELP)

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
        accounts.delete_team(self.team)
        return self.team


class KeyForm(CoreForm, forms.Form):
    name = forms.CharField(
        label="Name of a new key", help_text="Say what will use it, such as “production bot”."
    )
    scope = forms.ChoiceField(choices=KeyScope.choices, initial=KeyScope.INGEST, widget=forms.RadioSelect)
    form_token = forms.UUIDField(required=False, widget=forms.HiddenInput)

    def __init__(self, request: TeamRequest) -> None:
        super().__init__(posted(request))
        self.team = request.team

    def store(self) -> str:
        return create_key(team=self.team, **self.cleaned_data)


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


@team_view(Role.VIEWER)
def detail(request: TeamRequest) -> HttpResponse:
    team = request.team
    context: dict[str, Any] = {"sources": team.sources.order_by("-session_count", "name")[:AT_A_GLANCE]}
    if request.access.evaluations:
        configs = EvaluationConfig.objects.filter(dataset__team=team).select_related("dataset__team")
        context |= {
            "datasets": overview.with_automation(team.datasets.order_by("-row_count", "name"))[:AT_A_GLANCE],
            "has_rules": Rule.objects.filter(dataset__team=team).exists(),
            "scores": overview.totals(list(configs.order_by("-dataset__row_count", "pk")[:AT_A_GLANCE])),
            "table": RunTable(list(listed_runs(team.runs.order_by("-id"))[:AT_A_GLANCE])),
        }
    return render(request, "teams/home.html", context)


@never_cache
@team_view(Role.ADMIN)
def keys(request: TeamRequest) -> HttpResponse:
    form = KeyForm(request)
    # Shown in this answer alone. To redirect first, the secret would have to be stored.
    secret = form.submit()
    page = page_of(request, request.team.api_keys.all(), "-id")
    context = {"form": form, "form_token": uuid4(), "secret": secret, "page": page}
    return render(request, "teams/keys.html", context)


@team_view(Role.ADMIN)
def delete_key(request: TeamRequest, key: int) -> HttpResponse:
    return delete_page(
        request,
        get_object_or_404(request.team.api_keys, pk=key),
        delete=ApiKey.delete,
        effect="Whatever uses this key is refused from then on.",
        then=reverse("keys", args=[request.team.name]),
    )


@team_view(Role.ADMIN)
def delete(request: TeamRequest) -> HttpResponse:
    form = DeleteTeamForm(request)
    if form.submit():
        messages.success(request, f"Deleted the team {request.team}.")
        return redirect("home")
    return render(request, "teams/delete.html", {"form": form})
