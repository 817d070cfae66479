"""Forms for a team, its invitations and keys, erasing an end user, and rolling out flags."""

from decimal import Decimal
from uuid import uuid4

from django import forms
from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.http import QueryDict

from autopop.form_parts.base import SavingForm
from autopop.form_parts.fields import NameField
from autopop.maintenance import deletion
from autopop.models import KeyScope, Role, Source, Team
from autopop.teams import accounts, flags, invitations, rollout
from autopop.teams.keys import create_key

ROLES = [
    (Role.VIEWER, "Viewer: reads and exports"),
    (Role.EDITOR, "Editor: also changes sources, datasets, rules and evaluators"),
    (Role.ADMIN, "Admin: also manages members, keys and the team's settings"),
]


FLAG_MODES = {"everyone": "Everyone", "nobody": "Nobody", "chosen": "Chosen teams", "percent": "A percentage"}


class TeamForm(SavingForm, forms.Form):
    name = NameField()

    def __init__(self, data: QueryDict | None, user: User) -> None:
        super().__init__(data)
        self.user = user

    def store(self) -> Team:
        return accounts.create_team(name=self.cleaned_data["name"], admin=self.user)


class DeleteTeamForm(SavingForm, forms.Form):
    name = forms.CharField(label="Type the team's name to confirm")

    def __init__(self, data: QueryDict | None, team: Team) -> None:
        super().__init__(data)
        self.team = team

    def store(self) -> Team:
        if self.cleaned_data["name"] != self.team.name:
            raise ValidationError({"name": f"That is not this team's name. Type {self.team.name}."})
        deletion.delete_team(self.team)
        return self.team


class InviteForm(SavingForm, forms.Form):
    email = forms.EmailField(label="E-mail address (optional)", required=False)
    role = forms.ChoiceField(choices=ROLES, initial=Role.EDITOR, widget=forms.RadioSelect)

    def __init__(self, data: QueryDict | None, team: Team, by: User) -> None:
        super().__init__(data)
        self.team, self.by = team, by
        self.fields["email"].help_text = (
            "The link is sent there." if settings.HAS_EMAIL else "Only a label, since e-mail is not set up."
        )

    def store(self) -> str:
        return invitations.invite(self.team, by=self.by, **self.cleaned_data)


class KeyForm(SavingForm, forms.Form):
    name = forms.CharField(
        label="Name of a new key", help_text="Say what will use it, such as “production bot”."
    )
    scope = forms.ChoiceField(choices=KeyScope.choices, initial=KeyScope.INGEST, widget=forms.RadioSelect)
    form_token = forms.UUIDField(required=False, widget=forms.HiddenInput)

    def __init__(self, data: QueryDict | None, team: Team) -> None:
        super().__init__(data)
        self.team = team

    def store(self) -> str:
        return create_key(team=self.team, **self.cleaned_data)


class IngestKeyForm(SavingForm, forms.Form):
    form_token = forms.UUIDField(initial=uuid4, widget=forms.HiddenInput)

    def __init__(self, data: QueryDict | None, source: Source) -> None:
        super().__init__(data)
        self.source = source

    def store(self) -> str:
        source = self.source
        return create_key(team=source.team, name=source.name, scope=KeyScope.INGEST, **self.cleaned_data)


class EraseUserForm(forms.Form):
    user = forms.CharField(label="End user's id", strip=False, help_text="Exactly as your apps send it.")


class FlagForm(forms.Form):
    flag = forms.ChoiceField(choices=[(name, name) for name in flags.NEEDS])


class TeamFlagForm(FlagForm):
    """Switches a flag for one team. `apply` returns the id of the control to go back to."""

    team = forms.ModelChoiceField(
        Team.objects, to_field_name="name", error_messages={"invalid_choice": "That team no longer exists."}
    )
    on = forms.BooleanField(required=False)

    def apply(self) -> str:
        flag, team = self.cleaned_data["flag"], self.cleaned_data["team"]
        rollout.switch(flag, team, on=self.cleaned_data["on"])
        return f"{flag}-{team.pk}"


class FlagModeForm(FlagForm):
    mode = forms.ChoiceField(choices=FLAG_MODES.items())

    def __init__(self, data: QueryDict) -> None:
        super().__init__(data)
        if data.get("mode") == "percent":
            hint = f"Give a percentage from 0.1 to {rollout.MAX_PERCENT}, with one decimal at most."
            codes = ["required", "invalid", "min_value", "max_value", "max_decimal_places"]
            self.fields["percent"] = forms.DecimalField(
                min_value=Decimal("0.1"),
                max_value=rollout.MAX_PERCENT,
                decimal_places=1,
                error_messages=dict.fromkeys(codes, hint),
            )

    def apply(self) -> str:
        flag, mode = self.cleaned_data["flag"], self.cleaned_data["mode"]
        if mode == "chosen":
            rollout.choose_by_team(flag)
        elif mode == "percent":
            rollout.set_flag(flag, percent=self.cleaned_data["percent"])
        else:
            rollout.set_flag(flag, everyone=mode == "everyone")
        return f"{flag}-apply"
