"""Single sign-on. An identity gets in by an invitation or by being linked, never by its e-mail address."""

from contextlib import suppress
from typing import Any

from allauth.account.adapter import get_adapter as get_account_adapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialLogin
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest
from django.urls import Resolver404, resolve, reverse

from autopop.teams import invitations

NOT_INVITED = (
    "No account is linked to this identity. Open your invitation link, "
    "or sign in with your password and link single sign-on from your account page."
)
FAILED = "Single sign-on did not finish. Try again, or ask an operator to check its settings."


class Adapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        is_linking = sociallogin.state.get("process") == "connect"
        if not sociallogin.is_existing:
            if not is_linking:
                self._sign_up(request, sociallogin)
        elif is_linking and sociallogin.user != request.user:
            raise PermissionDenied("This identity is linked to another account. Sign in with it instead.")
        elif not sociallogin.user.is_active:
            raise PermissionDenied("This account is switched off. Ask an operator.")

    @transaction.atomic
    def _sign_up(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        token, from_provider = _invitation_token(sociallogin.state.get("next", "")), sociallogin.user
        candidates = [from_provider.username, from_provider.email, "user"]
        user = User(username=get_account_adapter().generate_unique_username(candidates))
        user.set_unusable_password()
        sociallogin.state["next"] = invitations.accept(token, user).team.get_absolute_url()
        sociallogin.user = user
        sociallogin.save(request, connect=True)

    def get_connect_redirect_url(self, request: HttpRequest, socialaccount: object) -> str:
        return reverse("account")

    def on_authentication_error(self, *args: Any, **kwargs: Any) -> None:
        raise PermissionDenied(FAILED)


def _invitation_token(path: str) -> str:
    with suppress(Resolver404):
        if (match := resolve(path)).url_name == "invitation":
            return str(match.kwargs["token"])
    raise PermissionDenied(NOT_INVITED)
