"""The admin for what a team sets up: sources, datasets, rules, evaluators, configs and providers."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse

from autopop.admin.base import AdminForm, EditableAdmin, site
from autopop.datasets.manage import save_dataset
from autopop.evaluation import configs
from autopop.evaluation.evaluators import delete_evaluator, save_evaluator, warnings_of
from autopop.evaluation.providers import delete_provider, save_provider
from autopop.evaluators import KINDS
from autopop.form_parts.provider_forms import HeadersField
from autopop.maintenance import deletion
from autopop.models import Dataset, EvaluationConfig, Evaluator, Provider, Rule, Source
from autopop.rules import editing
from autopop.traffic.sources import save_source


class ObjectField(forms.JSONField):
    def __init__(self, *, help_text: str) -> None:
        widget = forms.Textarea({"rows": 4, "class": "vLargeTextField"})
        super().__init__(required=False, help_text=help_text, widget=widget)

    def clean(self, value: Any) -> dict[str, Any]:
        parsed = super().clean(value)
        if not isinstance(parsed, dict | None):
            raise ValidationError("Give a JSON object, in curly brackets.")
        return parsed or {}


class SourceAdminForm(AdminForm):
    def store(self) -> None:
        save_source(self.instance)


@admin.register(Source, site=site)
class SourceAdmin(EditableAdmin):
    form = SourceAdminForm
    fields = ["team", "name", "retention_days", "topics"]
    fixed_fields = ("team",)
    autocomplete_fields = ["team"]
    list_display = ["name", "team", "session_count", "message_count", "last_received_at"]
    deletion_note = "its conversations and rules go with it. Rows that came from it stay."
    delete = staticmethod(deletion.delete_source)


class DatasetAdminForm(AdminForm):
    def store(self) -> None:
        save_dataset(self.instance)


@admin.register(Dataset, site=site)
class DatasetAdmin(EditableAdmin):
    form = DatasetAdminForm
    fields = ["team", "name", "mode", "masks"]
    fixed_fields = ("team", "mode")
    autocomplete_fields = ["team"]
    list_display = ["name", "team", "mode", "row_count", "created_at"]
    deletion_note = "its rows, rules, configs, runs and results go with it."
    delete = staticmethod(deletion.delete_dataset)


class RuleAdminForm(AdminForm):
    mapping = ObjectField(help_text='Columns and paths, such as {"answer": "output"}. Empty for the default.')

    def store(self) -> None:
        editing.save_rule(self.instance)


@admin.register(Rule, site=site)
class RuleAdmin(EditableAdmin):
    form = RuleAdminForm
    fields = ["dataset", *editing.SETTINGS]
    fixed_fields = ("dataset",)
    raw_id_fields = ["dataset", "source"]
    list_display = [
        "name",
        "dataset__team",
        "dataset",
        "source",
        "is_enabled",
        "last_run_status",
        "rows_added",
    ]
    list_select_related = ["dataset__team"]
    list_filter = ["is_enabled", "last_run_status"]
    deletion_note = "the rows that it added stay."
    delete = staticmethod(deletion.delete_rule)


class EvaluatorAdminForm(AdminForm):
    kind = forms.ChoiceField(choices=[(kind, check.title) for kind, check in KINDS.items()])
    settings = ObjectField(help_text='Such as {"text": "sorry"}. A change makes a new version.')

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if version := self.instance.current:
            self.initial.update(kind=version.kind, settings=version.settings)

    def store(self) -> None:
        save_evaluator(self.instance, kind=self.cleaned_data["kind"], settings=self.cleaned_data["settings"])


@admin.register(Evaluator, site=site)
class EvaluatorAdmin(EditableAdmin):
    form = EvaluatorAdminForm
    fields = ["team", "name", "kind", "settings", "lower_is_better"]
    fixed_fields = ("team",)
    autocomplete_fields = ["team"]
    list_display = ["name", "team", "current__kind", "current__number", "created_at"]
    list_select_related = ["current"]
    deletion_note = "it leaves every config. Its results stay in their runs."
    delete = staticmethod(delete_evaluator)

    def response_change(self, request: HttpRequest, obj: Evaluator) -> HttpResponse:
        for warning in warnings_of(obj):
            self.message_user(request, warning, messages.WARNING)
        return super().response_change(request, obj)


class ConfigAdminForm(AdminForm):
    evaluators = ObjectField(
        help_text='Names and column mappings, such as {"polite": {"output": "answer"}, "short": null}. '
        "With null, each input reads the column of its own name."
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            uses = self.instance.evaluators.values_list("evaluator__name", "column_mapping")
            self.initial["evaluators"] = dict(uses)

    def store(self) -> None:
        known = {evaluator.name: evaluator for evaluator in self.instance.dataset.team.evaluators.all()}
        stored = self.instance.evaluators.with_versions() if self.instance.pk else []
        uses, kept = [], {use.evaluator.name: (use.tag_rules, use.pinned_version) for use in stored}
        for name, columns in self.cleaned_data["evaluators"].items():
            if name not in known:
                raise ValidationError({"evaluators": f"The team has no evaluator “{name}”."})
            if not isinstance(columns, dict | None):
                raise ValidationError({"evaluators": f"{name}: Give an object of inputs and paths, or null."})
            uses.append(configs.EvaluatorUse(known[name], columns, *kept.get(name, ([], None))))
        configs.save_config(self.instance, evaluators=uses)


@admin.register(EvaluationConfig, site=site)
class ConfigAdmin(EditableAdmin):
    form = ConfigAdminForm
    fields = ["dataset", *(name for name in configs.SETTINGS if name != "candidate"), "evaluators"]
    fixed_fields = ("dataset",)
    raw_id_fields = ["dataset"]
    list_display = ["name", "dataset__team", "dataset", "auto_run_on_append", "debounce_seconds"]
    list_select_related = ["dataset__team"]
    list_filter = ["auto_run_on_append"]
    deletion_note = "its unfinished runs are cancelled. Its runs and results stay in the history."
    delete = staticmethod(configs.delete_config)


class ProviderAdminForm(AdminForm):
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Leave it empty to keep the stored key.",
    )
    headers = HeadersField(help_text="One Name: value on each line. Leave it empty to keep the stored ones.")
    prices = ObjectField(help_text='Of a million tokens, such as {"small": {"input": 0.2, "output": 0.8}}.')

    def store(self) -> None:
        api_key, headers = self.cleaned_data["api_key"], self.cleaned_data["headers"]
        save_provider(self.instance, api_key=api_key or None, headers=headers or None)


@admin.register(Provider, site=site)
class ProviderAdmin(EditableAdmin):
    form = ProviderAdminForm
    fields = ["team", "name", "kind", "base_url", "api", "api_key", "headers", "prices"]
    fixed_fields = ("team",)
    autocomplete_fields = ["team"]
    list_display = ["name", "team", "kind", "base_url"]
    deletion_note = "its key and prices go with it."
    delete = staticmethod(delete_provider)
