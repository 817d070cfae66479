"""Signing in, and the first admin."""

from typing import Any

from django.contrib.auth import login
from django.contrib.auth.forms import BaseUserCreationForm
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView
from django.forms import CharField
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from autopop.forms import NAME_HELP, CoreForm
from autopop.models import Team
from autopop.teams.accounts import first_admin_token
from autopop.teams.first_admin import check_token, create_first_admin
from autopop.views.common import posted


class SignIn(LoginView):
    template_name = "accounts/sign_in.html"

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(**context, has_no_admin=first_admin_token() is not None)


class FirstAdminForm(CoreForm, BaseUserCreationForm[User]):
    name = CharField(label="Team name", help_text=NAME_HELP)

    def __init__(self, data: Any, *, token: str) -> None:
        super().__init__(data)
        self.token = token
        self.fields["username"].help_text = "An e-mail address works well."
        self.fields["password1"].help_text = "At least 8 characters, and not a common password."
        self.fields["password2"].help_text = ""

    def store(self) -> Team:
        user = self.save(commit=False)
        return create_first_admin(user, token=self.token, team_name=self.cleaned_data["name"])


@never_cache
def first_admin(request: HttpRequest, token: str) -> HttpResponse:
    check_token(token)
    form = FirstAdminForm(posted(request), token=token)
    if team := form.submit():
        login(request, form.instance)
        return redirect(team)
    return render(request, "accounts/first_admin.html", {"form": form})
