"""Teams, their people and keys, and the flags that they have."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from autopop.admin.base import AdminForm, BaseAdmin, EditableAdmin, ReadOnlyAdmin, site
from autopop.maintenance.deletion import delete_team
from autopop.models import ApiKey, Flag, Membership, Team
from autopop.teams import changes, rollout


class TeamAdminForm(AdminForm):
    def store(self) -> None:
        self.instance.validate(among=Team.objects)
        before = changes.stored(self.instance)
        self.instance.save()
        changes.saved(self.instance, before)


@admin.register(Team, site=site)
class TeamAdmin(EditableAdmin):
    form = TeamAdminForm
    fields = ["name"]
    list_display = ["name", "is_demo", "created_at"]
    deletion_note = "its keys, conversations, datasets, runs and results go with it, for good."
    delete = staticmethod(delete_team)


@admin.register(Membership, site=site)
class MembershipAdmin(ReadOnlyAdmin):
    """Read-only, because only the Members page makes sure that a team keeps an admin."""

    fields = ["user", "team", "role"]
    list_display = ["user", "team", "role"]
    list_filter = ["role"]
    search_fields = ["user__username", "team__name"]

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """A membership can be deleted here only along with its user."""
        return request.resolver_match is not None and request.resolver_match.url_name == "auth_user_delete"


@admin.register(ApiKey, site=site)
class ApiKeyAdmin(BaseAdmin):
    fields = ["name"]
    list_display = ["name", "prefix", "scope", "team", "created_at", "last_used_at", "revoked_at"]
    search_fields = ["name", "prefix", "team__name"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False  # The admin has no place to show a new key's secret.

    def save_model(self, request: HttpRequest, obj: ApiKey, form: Any, change: bool) -> None:
        before = changes.stored(obj)
        obj.save(update_fields=["name"])  # Saving all fields could undo a revocation.
        changes.saved(obj, before)

    def delete_model(self, request: HttpRequest, obj: ApiKey) -> None:
        changes.deleting(obj)
        obj.delete()


class FlagAdminForm(forms.ModelForm[Flag]):
    everyone = forms.NullBooleanField(
        widget=forms.Select(
            choices=[(True, "On for every team"), (False, "Off for every team"), ("", "Decide by team")]
        ),
        help_text="The percent and the teams below count only with “Decide by team”.",
    )
    percent = forms.DecimalField(
        required=False,
        min_value=0,
        max_digits=3,
        decimal_places=1,
        help_text="The share of teams that have it, from 0 to 99.9. Raising it only adds teams.",
    )


@admin.register(Flag, site=site)
class FlagAdmin(BaseAdmin):
    """Flags are defined in the code, so none is added or deleted here."""

    form = FlagAdminForm
    fields = ["everyone", "percent", "teams", "note"]
    list_display = ["name", "everyone", "percent", "note"]
    autocomplete_fields = ["teams"]

    def save_model(self, request: HttpRequest, obj: Flag, form: Any, change: bool) -> None:
        teams = [team.pk for team in form.cleaned_data["teams"]]
        rollout.set_flag(obj.name, everyone=obj.everyone, percent=obj.percent, teams=teams)
        obj.save(update_fields=["note"])

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return self.fields  # waffle's other fields have no effect in autopop.

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
