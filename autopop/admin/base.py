"""Lists that cost the same at any size, and edits that go through the core."""

from collections.abc import Iterable
from typing import Any, ClassVar

from django import forms
from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.core.paginator import Paginator
from django.db import models
from django.forms.models import construct_instance
from django.http import HttpRequest

from autopop.form_parts.base import EditForm
from autopop.teams.flags import FeatureOff

OLDER_THAN = "id__lt"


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

    fixed_fields: ClassVar[tuple[str, ...]] = ()  # chosen when adding, and then for good
    hidden_fields: ClassVar[tuple[str, ...]] = ()

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return KeysetList

    def get_list_select_related(self, request: HttpRequest) -> Any:
        listed = self.get_list_display(request)
        links = [field.name for field in self.opts.fields if field.is_relation and field.name in listed]
        return [*links, *(self.list_select_related or [])]  # type: ignore[misc]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        """The admin's own fields, then the rest of a stored record's, which are only shown."""
        chosen = list(self.fields or [])
        if obj and not self.has_change_permission(request, obj):
            chosen = [name for name in chosen if name not in self.form.declared_fields]
        rest = [field.name for field in self.opts.fields if field.name not in [*chosen, *self.hidden_fields]]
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
    """Saves as the last step of validation, because the core checks and saves under one lock."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.start_from(self.instance)

    def store(self) -> None:
        raise NotImplementedError

    def _post_clean(self) -> None:
        if self.errors:
            return
        if self.is_overtaken():
            changes = "; ".join(f"{name} is now “{now}”" for name, _, now in self.changes_by_others or [])
            self.add_error(
                None, f"Someone changed this while you were editing: {changes}. Save again to replace that."
            )
            return
        self.instance = construct_instance(self, self.instance)
        try:
            self.store()
        except ValidationError as error:
            for path, problems in error.update_error_dict({}).items():
                self._show(path, ValidationError(problems).messages)
        except FeatureOff as error:
            self.add_error(None, str(error))

    def _show(self, path: str, messages: list[str]) -> None:
        field, _, part = path.partition(".")
        for message in messages:
            self.add_error(
                field if field in self.fields else NON_FIELD_ERRORS, f"{part}: {message}" if part else message
            )


class EditableAdmin(BaseAdmin):
    """For a model with a AdminForm, whose `delete_model` calls the core too."""

    search_fields = ["name"]
    deletion_note: ClassVar[str]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """The form has saved it."""

    def get_deleted_objects(self, objs: Iterable[Any], request: HttpRequest) -> Any:
        # Django would load and list every record that goes with it.
        return [f"{obj}: {self.deletion_note}" for obj in objs], {self.opts.verbose_name: 1}, set(), []
