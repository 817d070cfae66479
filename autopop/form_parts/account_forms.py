"""Forms for signing in, making an account and changing its password or e-mail address."""

from typing import Any

from django import forms
from django.contrib.auth.forms import (
    AuthenticationForm,
    BaseUserCreationForm,
    PasswordChangeForm,
    SetPasswordForm,
)
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import HttpRequest, QueryDict

from autopop.form_parts.base import SavingForm
from autopop.form_parts.fields import NameField
from autopop.models import Team
from autopop.teams import invitations, passwords, usernames
from autopop.teams.accounts import create_first_admin

PASSWORD_HELP = "At least 8 characters, and not a common password."


class SignInForm(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        if not self.errors:
            assert self.request
            self.user_cache = passwords.authenticate(self.request, **self.cleaned_data)
            if not self.user_cache:
                raise self.get_invalid_login_error()
        return self.cleaned_data


class NewUserForm(SavingForm, BaseUserCreationForm[User]):
    """Makes an account for the holder of an invitation or of the first admin's link."""

    email = forms.EmailField(
        label="E-mail address (optional)",
        required=False,
        max_length=254,
        help_text="For password resets. Leave it empty if your username is your address.",
    )

    class Meta(BaseUserCreationForm.Meta):  # type: ignore[name-defined, misc]
        fields = ("username", "email")

    def __init__(self, data: QueryDict | None, *, token: str) -> None:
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


class JoinForm(NewUserForm):
    def store(self) -> Team:
        return invitations.accept(self.token, self.save(commit=False)).team


def _check_password(request: HttpRequest, password: str) -> str:
    if not passwords.authenticate(request, username=request.user.get_username(), password=password):
        raise ValidationError("This is not your current password.")
    return password


class NewPasswordForm(SetPasswordForm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["new_password1"].help_text = PASSWORD_HELP
        self.fields["new_password2"].help_text = ""


class ChangePasswordForm(NewPasswordForm, PasswordChangeForm):
    def __init__(self, data: QueryDict | None, request: HttpRequest, user: User) -> None:
        super().__init__(user, data)
        self.request = request

    def clean_old_password(self) -> str:
        return _check_password(self.request, self.cleaned_data["old_password"])


class EmailForm(forms.Form):
    email = forms.EmailField(
        label="E-mail address",
        required=False,
        max_length=254,
        help_text="Password resets are sent there. If it is empty, to a username that is an address.",
    )
    password = forms.CharField(label="Current password", strip=False, widget=forms.PasswordInput)

    def __init__(self, data: QueryDict | None, request: HttpRequest, user: User) -> None:
        super().__init__(data, initial={"email": passwords.reset_address(user)})
        self.request = request

    def clean_password(self) -> str:
        return _check_password(self.request, self.cleaned_data["password"])


class ForgottenPasswordForm(SavingForm, forms.Form):
    """Its response never reveals whether an account has the address."""

    email = forms.EmailField(
        label="E-mail address", max_length=254, widget=forms.EmailInput({"autocomplete": "email"})
    )

    def __init__(self, data: QueryDict | None, request: HttpRequest) -> None:
        super().__init__(data)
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


class ResetLinkForm(SavingForm, forms.Form):
    username = forms.CharField()

    def __init__(self, data: QueryDict | None, user: User) -> None:
        super().__init__(data)
        self.user = user

    def store(self) -> str:
        return passwords.reset_link(self.cleaned_data["username"], by=self.user)
