"""Forms turn what was typed into values. The functions that they call to save hold the validation."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Model

from autopop import paths
from autopop.evaluators import KINDS
from autopop.mapping_editor import MappedPath
from autopop.models import EvaluationConfig, Evaluator, RowVersion, Source
from autopop.runs.configs import Use, save_config
from autopop.runs.evaluators import check_of, save_evaluator
from autopop.traffic.sources import save_source

M = TypeVar("M", bound=Model)

NAME_HELP = "Letters, digits, hyphens and underscores. Addresses and the API use it."
CODE = {"class": "font-monospace", "spellcheck": "false"}
SAMPLE_ROWS = 50
SAMPLE_ROW_BYTES = 500_000  # larger rows would slow the form, so paths are not tried on them


class CoreForm(forms.BaseForm):
    def store(self) -> Any:
        raise NotImplementedError

    def submit(self) -> Any:
        """What was stored. Or None, with each refusal beside its field."""
        if not self.is_valid():
            return None
        try:
            return self.store()
        except ValidationError as error:
            for name, problems in error.update_error_dict({}).items():
                for problem in ValidationError(problems).messages:
                    self.show_refusal(name, problem)
            return None

    def show_refusal(self, name: str, problem: str) -> None:
        self.add_error(name if name in self.fields else None, problem)


class NamedForm(CoreForm, forms.ModelForm[M]):
    def __init__(self, data: Any, thing: M) -> None:
        # A copy, so that the page around a refused form still shows, and links to, the stored name.
        super().__init__(data, instance=copy(thing))
        self.fields["name"].help_text = NAME_HELP
        self.fields["name"].widget.attrs.update(autofocus=not thing.pk and not data, autocomplete="off")


class SourceForm(NamedForm[Source]):
    class Meta:
        model = Source
        fields = ["name"]

    def store(self) -> Source:
        return save_source(self.instance)


class ExactTextField(forms.CharField):
    widget = forms.Textarea(CODE | {"rows": 2})

    def to_python(self, value: Any) -> str:
        # Spaces at the ends may matter. Browsers send each line break as CR LF.
        return str(value or "").replace("\r\n", "\n")


def setting_field(schema: dict[str, Any], **options: Any) -> forms.Field:
    """The form field for one setting of an evaluator, from its JSON schema."""
    options |= {"label": schema["title"].capitalize(), "help_text": schema.get("description", "")}
    match schema.get("anyOf", [schema])[0]:
        case {"enum": choices}:
            return forms.ChoiceField(choices=[(choice, choice) for choice in choices], **options)
        case {"type": "boolean"}:
            options["required"] = False  # or it could not be left unticked
            return forms.BooleanField(**options)
        case {"type": "integer"}:
            return forms.IntegerField(**options)
        case {"type": "number"}:
            return forms.FloatField(**options)
        case {"type": "string"}:
            return ExactTextField(**options)
    return forms.JSONField(**options)


class EvaluatorForm(NamedForm[Evaluator]):
    class Meta:
        model = Evaluator
        fields = ["name"]

    def __init__(self, data: Any, evaluator: Evaluator, *, kind: str) -> None:
        super().__init__(data, evaluator)
        self.kind = kind
        schema = KINDS[kind].model_json_schema()
        stored = evaluator.version.settings if evaluator.pk else {}
        for name, setting in schema["properties"].items():
            self.fields[f"settings.{name}"] = setting_field(
                setting,
                required=name in schema.get("required", []),
                initial=stored.get(name, setting.get("default")),
            )

    def store(self) -> Evaluator:
        settings = {
            name.removeprefix("settings."): value
            for name, value in self.cleaned_data.items()
            if name.startswith("settings.") and value not in (None, "")
        }
        return save_evaluator(self.instance, kind=self.kind, settings=settings)


class EvaluatorChoice(NamedTuple):
    evaluator: Evaluator
    chosen: forms.BoundField
    lines: list[MappedPath]


class ConfigForm(NamedForm[EvaluationConfig]):
    class Meta:
        model = EvaluationConfig
        fields = ["name", "auto_run_on_append", "debounce_seconds", "max_concurrent"]
        labels = {
            "auto_run_on_append": "Score new rows automatically",
            "debounce_seconds": "Debounce, in seconds",
            "max_concurrent": "Outside calls at once",
        }
        help_texts = {
            "auto_run_on_append": "Rows that are already there stay unscored until you ask.",
            "debounce_seconds": "Rows that arrive within this time share one run.",
        }

    def __init__(self, data: Any, config: EvaluationConfig, *, can_automate: bool) -> None:
        super().__init__(data, config)
        if not can_automate:
            del self.fields["auto_run_on_append"], self.fields["debounce_seconds"]
        # It takes no input, and is where refusals of the choice as a whole are shown.
        self.fields["evaluators"] = forms.Field(required=False, disabled=True)
        stored = (
            {use.evaluator_id: use.column_mapping for use in config.evaluators.all()} if config.pk else {}
        )
        evaluators = config.dataset.team.evaluators.select_related("current").order_by("name")
        self.choices = [self._add_choice(each, stored.get(each.pk)) for each in evaluators]

    def _add_choice(self, evaluator: Evaluator, stored: dict[str, str] | None) -> EvaluatorChoice:
        prefix = f"use.{evaluator.name}"
        self.fields[prefix] = forms.BooleanField(
            label=evaluator.name, required=False, initial=stored is not None
        )
        lines = []
        for name, wanted in check_of(evaluator.version).inputs.items():
            suggested = name if wanted.is_required or name in self.instance.dataset.columns else ""
            control = f"{prefix}.{name}"
            initial = suggested if stored is None else stored.get(name)
            self.fields[control] = forms.CharField(required=False, strip=False, initial=initial)
            line = MappedPath(control, name, self[control].value() or "")
            if line.path:
                line.check()
            line.try_on(self._documents)
            lines.append(line)
        return EvaluatorChoice(evaluator, self[prefix], lines)

    @cached_property
    def _documents(self) -> list[dict[str, Any]]:
        newest = self.instance.dataset.current_rows().reverse().values("version")[:SAMPLE_ROWS]
        versions = RowVersion.objects.filter(pk__in=newest, size__lte=SAMPLE_ROW_BYTES)
        return list(versions.order_by("-row_id").values_list("cells", flat=True))

    @property
    def suggested_paths(self) -> list[str]:
        return list(dict.fromkeys([*self.instance.dataset.columns, *paths.suggest(self._documents)]))

    def store(self) -> EvaluationConfig:
        uses: list[Use] = [
            (evaluator, {line.name: line.path for line in lines if line.path})
            for evaluator, chosen, lines in self.choices
            if self.cleaned_data[chosen.name]
        ]
        return save_config(self.instance, evaluators=uses)

    def show_refusal(self, name: str, problem: str) -> None:
        if name == "column_mapping":
            evaluator, _, problem = problem.partition(": ")
            name = f"use.{evaluator}"
        super().show_refusal(name, problem)
