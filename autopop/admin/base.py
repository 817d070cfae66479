"""The admin site and its base classes.

Lists cost the same however large a table is, and edits call the same functions as pages and the API.
"""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.views.main import ChangeList
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.paginator import Paginator
from django.db import models
from django.forms.models import construct_instance
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from autopop.form_parts.base import EditForm
from autopop.models import ApiKey, Channel, Invitation, Provider, TeamSalt
from autopop.teams.flags import FeatureOff

OLDER_THAN = "id__lt"
# No page of the admin shows these.
SECRET_FIELDS: dict[type[models.Model], list[str]] = {
    ApiKey: ["digest"],
    Invitation: ["digest"],
    Channel: ["encrypted_url", "encrypted_secret"],
    Provider: ["encrypted_key", "encrypted_headers"],
    TeamSalt: ["secret"],
}


class KeysetList(ChangeList):
    """Newest first, and paged by id, so that nothing is counted or skipped over."""

    def get_results(self, request: HttpRequest) -> None:
        # Links to filters and searches then start again from the newest.
        self.params.pop(OLDER_THAN, None)
        is_older = self.filter_params.pop(OLDER_THAN, None)
        self.newest_url = self.get_query_string() if is_older else None
        unlisted = [
            field.name
            for field in self.opts.concrete_fields
            if isinstance(field, models.TextField | models.JSONField | models.BinaryField)
            and field.name not in self.list_display
        ]
        found = list(self.queryset.defer(*unlisted).order_by("-pk")[: self.list_per_page + 1])
        self.result_list = page = found[: self.list_per_page]
        self.older_url = self.get_query_string({OLDER_THAN: page[-1].pk}) if found != page else None
        self.result_count = self.full_result_count = len(page)
        self.paginator = Paginator(page, self.list_per_page)
        self.can_show_all = self.multi_page = self.show_full_result_count = self.show_admin_actions = False


class BaseAdmin(admin.ModelAdmin[Any]):
    actions = None
    ordering = ["-pk"]
    sortable_by = ()
    show_facets = admin.ShowFacets.NEVER
    list_per_page = 50

    fixed_fields: ClassVar[tuple[str, ...]] = ()  # These can be set when adding, and never changed.

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return KeysetList

    def get_list_select_related(self, request: HttpRequest) -> Any:
        listed = self.get_list_display(request)
        links = [field.name for field in self.opts.fields if field.is_relation and field.name in listed]
        return [*links, *(self.list_select_related or [])]  # type: ignore[misc]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        """The editable fields, followed by a stored record's other fields, which are read-only."""
        chosen = list(self.fields or [])
        if obj and not self.has_change_permission(request, obj):
            chosen = [name for name in chosen if name not in self.form.declared_fields]
        left_out = [*chosen, *SECRET_FIELDS.get(self.model, [])]
        rest = [field.name for field in self.opts.fields if field.name not in left_out]
        return chosen + rest if obj else chosen

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        rest = [name for name in self.get_fields(request, obj) if name not in (self.fields or [])]
        return [*self.fixed_fields, *rest] if obj else []


class ReadOnlyAdmin(BaseAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class AdminForm(EditForm, forms.ModelForm[Any]):
    """Saves in `clean`, because `store` validates and saves under one lock, and may find more errors."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.start_from(self.instance)

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        if self.has_conflict():
            changes = "; ".join(f"{name} is now “{now}”" for name, _, now in self.changes_by_others or [])
            raise ValidationError(
                f"Someone changed this while you were editing: {changes}. Save again to replace that."
            )
        self.instance = construct_instance(self, self.instance)
        try:
            self.store()
        except ValidationError as error:
            self.add_save_errors(error)
        except FeatureOff as error:
            self.add_error(None, str(error))
        return {}  # ModelForm would otherwise copy the typed values over the saved ones.

    def add_save_error(self, name: str, error: ValidationError) -> None:
        field, _, part = name.partition(".")
        super().add_save_error(field, ValidationError(f"{part}: {error.messages[0]}") if part else error)


class EditableAdmin(BaseAdmin):
    """For a model with an AdminForm. `delete` is the function that the pages delete it with."""

    search_fields = ["name"]
    deletion_note: ClassVar[str]
    delete: Callable[[Any], object]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """The form has saved it."""

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        self.delete(obj)

    def delete_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().delete_view(request, *args, **kwargs)
        except ValidationError as error:
            messages.error(request, " ".join(error.messages))
            return redirect(request.path)

    def get_deleted_objects(self, objs: Iterable[Any], request: HttpRequest) -> Any:
        # Django would load and list every record that goes with it.
        return [f"{obj}: {self.deletion_note}" for obj in objs], {self.opts.verbose_name: 1}, set(), []


class Site(admin.AdminSite):
    """Not Django's default site, where libraries offer harmful edits, such as deleting a schedule."""

    site_header = site_title = "autopop admin"
    index_title = "All teams"

    def login(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        if not request.user.is_authenticated:
            return redirect_to_login(request.GET.get("next") or reverse("admin:index"))
        if not self.has_permission(request):
            raise PermissionDenied("Only this installation's operators can use the admin.")
        return redirect("admin:index")


site = Site()
