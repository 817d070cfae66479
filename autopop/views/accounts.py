"""Signing in, and the first admin."""

from typing import Any, cast

from allauth.socialaccount.providers.openid_connect import views as oidc_views
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.html import format_html
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from autopop.form_parts.account_forms import FirstAdminForm, SignInForm
from autopop.teams import oidc, passwords
from autopop.teams.accounts import check_token, first_admin_token
from autopop.views.common import posted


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


@never_cache
def first_admin(request: HttpRequest, token: str) -> HttpResponse:
    check_token(token)
    form = FirstAdminForm(posted(request), token=token)
    if team := form.submit():
        login(request, form.instance)
        ask_for_missing_address(request, form.instance)
        return redirect(team)
    return render(request, "accounts/first_admin.html", {"form": form})
