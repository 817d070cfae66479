"""One's own account, and the ways to a new password."""

from typing import Any

from allauth.socialaccount.models import SocialAccount
from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.contrib.auth.models import User
from django.contrib.auth.views import PasswordResetConfirmView
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse_lazy
from django.views.decorators.cache import never_cache

from autopop.form_parts.base import CoreForm
from autopop.teams import passwords
from autopop.views.access import UserRequest, signed_in
from autopop.views.accounts import PASSWORD_HELP
from autopop.views.common import posted


def _confirm(request: UserRequest, password: str) -> str:
    if not passwords.authenticate(request, username=request.user.username, password=password):
        raise ValidationError("This is not your current password.")
    return password


class NewPasswordForm(SetPasswordForm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["new_password1"].help_text = PASSWORD_HELP
        self.fields["new_password2"].help_text = ""


class ChangeForm(NewPasswordForm, PasswordChangeForm):
    def __init__(self, request: UserRequest) -> None:
        super().__init__(request.user, posted(request))
        self.request = request

    def clean_old_password(self) -> str:
        return _confirm(self.request, self.cleaned_data["old_password"])


class EmailForm(forms.Form):
    email = forms.EmailField(
        label="E-mail address",
        required=False,
        max_length=254,
        help_text="Password resets are sent there. If it is empty, to a username that is an address.",
    )
    password = forms.CharField(label="Current password", strip=False, widget=forms.PasswordInput)

    def __init__(self, request: UserRequest) -> None:
        super().__init__(posted(request), initial={"email": passwords.reset_address(request.user)})
        self.request = request

    def clean_password(self) -> str:
        return _confirm(self.request, self.cleaned_data["password"])


class ForgottenForm(CoreForm, forms.Form):
    """No answer depends on whether an account has the address."""

    email = forms.EmailField(
        label="E-mail address", max_length=254, widget=forms.EmailInput({"autocomplete": "email"})
    )

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(posted(request))
        self.request = request

    def store(self) -> bool:
        if not passwords.is_mail_server_up():
            raise ValidationError(
                "No link was sent, because the mail server cannot be used. Try again later."
            )
        if not passwords.may_mail_reset(self.request, self.cleaned_data["email"]):
            raise ValidationError("This address was just tried several times. Try again in 15 minutes.")
        passwords.mail_reset_links(self.cleaned_data["email"])
        return True


class ResetLinkForm(CoreForm, forms.Form):
    username = forms.CharField()

    def __init__(self, request: UserRequest) -> None:
        super().__init__(posted(request))
        self.user = request.user

    def store(self) -> str:
        return passwords.reset_link(self.cleaned_data["username"], by=self.user)


@signed_in
def account(request: UserRequest) -> HttpResponse:
    form = EmailForm(request)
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
    form = ChangeForm(request)
    if form.is_valid():
        form.save(commit=False).save(update_fields=["password"])
        update_session_auth_hash(request, request.user)
        messages.success(request, "Changed your password, and signed you out everywhere else.")
        return redirect("account")
    return render(request, "accounts/password.html", {"form": form, "validlink": True})


def forgotten(request: HttpRequest) -> HttpResponse:
    form = ForgottenForm(request)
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
    form = ResetLinkForm(request)
    return render(request, "accounts/reset_link.html", {"link": form.submit(), "form": form})
