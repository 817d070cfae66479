"""Accounts and groups. Every change to one is audited."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth import admin as auth_admin
from django.contrib.auth import forms as auth_forms
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.loader import render_to_string

from autopop.admin.base import site
from autopop.models import ApiKey, Role
from autopop.teams import account_changes, audit, keys, members, usernames


class UserChangeForm(auth_forms.UserChangeForm[User]):
    def clean_username(self) -> str:
        name: str = self.cleaned_data["username"]
        if name != self.instance.username and usernames.is_taken(name, by_other_than=self.instance):
            raise ValidationError(usernames.TAKEN)
        return name


class PasswordForm(auth_forms.AdminPasswordChangeForm):  # type: ignore[type-arg]
    @transaction.atomic
    def save(self, commit: bool = True) -> Any:
        user: Any = super().save(commit)
        audit.record(None, "account.password_set", user, after={"has_password": user.has_usable_password()})
        return user


class AuditedAdmin(admin.ModelAdmin[Any]):
    def save_related(self, *args: Any, **kwargs: Any) -> None:
        """`save_model` has saved the groups and permissions, so that one audit entry covers them too."""

    @transaction.atomic
    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        # Django's bulk delete would skip `delete_model`, and with it the audit entry.
        for each in queryset:
            self.delete_model(request, each)


@admin.register(User, site=site)
class UserAdmin(AuditedAdmin, auth_admin.UserAdmin[User]):
    form = UserChangeForm
    change_password_form = PasswordForm
    add_fieldsets = ((None, {"fields": ("username", "email", "usable_password", "password1", "password2")}),)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        return super().get_form(
            request, obj, change=change, help_texts={"username": usernames.RULE}, **kwargs
        )

    def save_model(self, request: HttpRequest, obj: User, form: forms.ModelForm[User], change: bool) -> None:
        before = account_changes.describe(User.objects.get(pk=obj.pk)) if change else None
        obj.save()
        form.save_m2m()
        if before is None:
            account_changes.created(obj)
            return
        account_changes.changed(obj, before)
        if before["is_active"] and not obj.is_active:
            _warn_of_teams_left_without_admin(request, obj)
            _warn_of_keys(request, obj, keys.made_by(obj))
        elif before["is_superuser"] and not obj.is_superuser:
            own_teams = obj.memberships.filter(role=Role.ADMIN).values("team")
            _warn_of_keys(request, obj, keys.made_by(obj).exclude(team__in=own_teams))

    def render_delete_form(self, request: HttpRequest, context: dict[str, Any]) -> Any:
        return super().render_delete_form(request, context | {"keys": _revocable(request, context["object"])})

    def delete_model(self, request: HttpRequest, obj: User) -> None:
        for key in _revocable(request, obj):
            if str(key.pk) in request.POST.getlist("keys"):
                keys.revoke_key(key)
        _warn_of_teams_left_without_admin(request, obj)
        _warn_of_keys(request, obj, keys.made_by(obj))
        account_changes.delete(obj)


def _revocable(request: HttpRequest, maker: User) -> QuerySet[ApiKey]:
    return keys.made_by(maker) if request.user.has_perm("autopop.delete_apikey") else ApiKey.objects.none()


def _warn_of_keys(request: HttpRequest, maker: User, working: QuerySet[ApiKey]) -> None:
    if working:
        offer = render_to_string("members/working_keys.html", {"maker": maker, "keys": working})
        messages.warning(request, offer)


def _warn_of_teams_left_without_admin(request: HttpRequest, leaver: User) -> None:
    for membership in leaver.memberships.select_related("team"):
        if members.is_last_admin(membership):
            messages.warning(
                request, f"The team {membership.team} has no active admin. Choose one on its Members page."
            )


@admin.register(Group, site=site)
class GroupAdmin(AuditedAdmin, auth_admin.GroupAdmin):
    def save_model(
        self, request: HttpRequest, obj: Group, form: forms.ModelForm[Group], change: bool
    ) -> None:
        before = account_changes.describe_group(Group.objects.get(pk=obj.pk)) if change else None
        obj.save()
        form.save_m2m()
        action = "group.changed" if change else "group.created"
        audit.record(None, action, obj, before=before, after=account_changes.describe_group(obj))

    def delete_model(self, request: HttpRequest, obj: Group) -> None:
        audit.record(None, "group.deleted", obj, before=account_changes.describe_group(obj))
        obj.delete()
