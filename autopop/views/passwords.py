"""One's own account, and the ways to a new password."""

from typing import Any

from allauth.socialaccount.models import SocialAccount
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.models import User
from django.contrib.auth.views import PasswordResetConfirmView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse_lazy
from django.views.decorators.cache import never_cache

from autopop.form_parts.account_forms import (
    ChangePasswordForm,
    EmailForm,
    ForgottenPasswordForm,
    NewPasswordForm,
    ResetLinkForm,
)
from autopop.teams import passwords
from autopop.views.access import UserRequest, signed_in
from autopop.views.common import posted


@signed_in
def account(request: UserRequest) -> HttpResponse:
    form = EmailForm(posted(request), request, request.user)
    if form.is_valid():
        request.user.email = form.cleaned_data["email"]
        request.user.save(update_fields=["email"])
        messages.success(request, "Saved your e-mail address.")
        return redirect("account")
    is_linked = SocialAccount.objects.filter(user=request.user).exists()
    context = {"form": form, "oidc_name": settings.OIDC_NAME, "is_linked": is_linked}
    return render(request, "accounts/account.html", context)


@signed_in
def change(request: UserRequest) -> HttpResponse:
    form = ChangePasswordForm(posted(request), request, request.user)
    if form.is_valid():
        form.save(commit=False).save(update_fields=["password"])
        update_session_auth_hash(request, request.user)
        messages.success(request, "Changed your password, and signed you out everywhere else.")
        return redirect("account")
    return render(request, "accounts/password.html", {"form": form, "validlink": True})


def forgotten(request: HttpRequest) -> HttpResponse:
    form = ForgottenPasswordForm(posted(request), request)
    if settings.HAS_EMAIL and form.submit():
        messages.success(
            request,
            "A link is mailed only if that address belongs to an active account with a password. "
            "If none arrives in a few minutes, ask an operator for a reset link.",
        )
        return redirect("sign_in")
    return render(request, "accounts/forgotten.html", {"form": form, "has_email": settings.HAS_EMAIL})


class SetPassword(PasswordResetConfirmView):
    form_class = NewPasswordForm
    template_name = "accounts/password.html"
    success_url = reverse_lazy("sign_in")

    def get_user(self, uidb64: str) -> User | None:
        user = super().get_user(uidb64)
        return user if user and user.is_active else None

    def form_valid(self, form: Any) -> HttpResponse:
        passwords.forget_failures(self.request, form.user)
        messages.success(self.request, f"Set the password of {form.user}. Sign in with it.")
        return super().form_valid(form)


@never_cache
@signed_in
def reset_link(request: UserRequest) -> HttpResponse:
    passwords.check_may_reset(request.user)
    form = ResetLinkForm(posted(request), request.user)
    return render(request, "accounts/reset_link.html", {"link": form.submit(), "form": form})
