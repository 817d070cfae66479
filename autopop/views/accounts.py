"""Signing in, and the first admin."""

from typing import Any, cast

from allauth.socialaccount.providers.openid_connect import views as oidc_views
from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.forms import AuthenticationForm, BaseUserCreationForm
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.html import format_html
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from autopop.form_parts.base import CoreForm
from autopop.form_parts.fields import NameField
from autopop.models import Team
from autopop.teams import oidc, passwords, usernames
from autopop.teams.accounts import check_token, create_first_admin, first_admin_token
from autopop.views.common import posted

PASSWORD_HELP = "At least 8 characters, and not a common password."


class SignInForm(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        if not self.errors:
            assert self.request
            self.user_cache = passwords.authenticate(self.request, **self.cleaned_data)
            if not self.user_cache:
                raise self.get_invalid_login_error()
        return self.cleaned_data


def ask_for_missing_address(request: HttpRequest, user: User) -> None:
    if settings.HAS_EMAIL and not passwords.reset_address(user):
        words = 'Your account has no e-mail address, which password resets need. <a href="{}">Add one</a>.'
        messages.warning(request, format_html(words, reverse("account")))


class SignIn(LoginView):
    form_class = SignInForm
    template_name = "accounts/sign_in.html"

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        has_no_admin = first_admin_token() is not None
        return super().get_context_data(**context, has_no_admin=has_no_admin, oidc_name=settings.OIDC_NAME)

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        ask_for_missing_address(self.request, form.get_user())
        return super().form_valid(form)


@require_POST
def oidc_login(request: HttpRequest, provider_id: str) -> HttpResponse:
    try:
        return cast(HttpResponse, oidc_views.login(request, provider_id))
    except OSError:
        raise PermissionDenied(oidc.FAILED) from None


class NewUserForm(CoreForm, BaseUserCreationForm[User]):
    """For the holder of a link that admits one person."""

    email = forms.EmailField(
        label="E-mail address (optional)",
        required=False,
        max_length=254,
        help_text="For password resets. Leave it empty if your username is your address.",
    )

    class Meta(BaseUserCreationForm.Meta):  # type: ignore[name-defined, misc]
        fields = ("username", "email")

    def __init__(self, data: Any, *, token: str) -> None:
        super().__init__(data)
        self.token = token
        self.fields["username"].help_text = "An e-mail address works well."
        self.fields["password1"].help_text = PASSWORD_HELP
        self.fields["password2"].help_text = ""

    def clean_username(self) -> str:
        username: str = self.cleaned_data["username"]
        if usernames.is_taken(username):
            raise ValidationError("This username is taken. Choose another, or sign in.")
        return username


class FirstAdminForm(NewUserForm):
    name = NameField(label="Team name")

    def store(self) -> Team:
        user = self.save(commit=False)
        return create_first_admin(user, token=self.token, team_name=self.cleaned_data["name"])


@never_cache
def first_admin(request: HttpRequest, token: str) -> HttpResponse:
    check_token(token)
    form = FirstAdminForm(posted(request), token=token)
    if team := form.submit():
        login(request, form.instance)
        ask_for_missing_address(request, form.instance)
        return redirect(team)
    return render(request, "accounts/first_admin.html", {"form": form})
