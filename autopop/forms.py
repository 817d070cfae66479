"""Forms turn what was typed into values. The functions that they call to save hold the validation."""

from copy import copy
from typing import Any, NamedTuple, TypeVar

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Model

from autopop.evaluators import KINDS
from autopop.models import EvaluationConfig, Evaluator, Rule, Source
from autopop.models.rules import DEFAULT_QUIET_SECONDS
from autopop.rules import cells
from autopop.rules.manage import save_rule
from autopop.runs.configs import Use, save_config
from autopop.runs.evaluators import check_of, save_evaluator
from autopop.traffic.sources import save_source

M = TypeVar("M", bound=Model)

NAME_HELP = "Letters, digits, hyphens and underscores. Addresses and the API use it."
CODE = {"class": "font-monospace", "spellcheck": "false"}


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


class MappingField(forms.Field):
    """A mapping as lines of `column = path`."""

    widget = forms.Textarea(CODE | {"rows": 3})

    def prepare_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return "\n".join(f"{column} = {path}" for column, path in value.items())
        return value

    def to_python(self, value: Any) -> dict[str, str]:
        mapping = {}
        for line in filter(str.strip, forms.CharField(required=False).clean(value).splitlines()):
            column, equals, path = map(str.strip, line.partition("="))
            if not equals:
                raise ValidationError(f"Write “{column}” as column = path, such as question = input.")
            if column in mapping:
                raise ValidationError(f"The column “{column}” is there twice. Keep one.")
            mapping[column] = path
        return mapping


class RuleForm(NamedForm[Rule]):
    source = forms.ModelChoiceField(Source.objects.none(), to_field_name="name", empty_label=None)
    mapping = MappingField(label="Columns", required=False)

    class Meta:
        model = Rule
        fields = ["name", "source", "filter", "mapping", "quiet_seconds", "sample_rate", "is_enabled"]
        labels = {"quiet_seconds": "Quiet period, in seconds"}
        widgets = {
            "filter": forms.TextInput(CODE | {"placeholder": "tags__any=refund&output__contains=sorry"})
        }
        help_texts = {
            "filter": "Leave it empty to take everything.",
            "quiet_seconds": "A session is read once it ends, or is silent this long.",
            "sample_rate": "From 0 to 1: 0.1 takes a tenth of the matches.",
        }

    def __init__(self, data: Any, rule: Rule) -> None:
        super().__init__(data, rule)
        mode, source = rule.dataset.mode, self.fields["source"]
        assert isinstance(source, forms.ModelChoiceField)
        source.queryset = self.sources = rule.dataset.team.sources.order_by("name")
        self.initial["source"] = rule.source.name if rule.pk else None
        self.initial["quiet_seconds"] = rule.quiet_seconds if rule.pk else DEFAULT_QUIET_SECONDS[mode]
        self.fields["mapping"].widget.attrs["placeholder"] = "question = input\nplan = metadata.plan"
        self.fields["mapping"].help_text = (
            f"One column = path on each line. Leave it empty for {', '.join(cells.DEFAULT_MAPPING[mode])}. "
            f"A path can also start with {', '.join(cells.FIELDS[mode][len(cells.DEFAULT_MAPPING[mode]) :])}."
        )

    def store(self) -> Rule:
        return save_rule(self.instance)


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
    paths: dict[str, forms.BoundField]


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
        paths = {}
        for name, wanted in check_of(evaluator.version).inputs.items():
            suggested = name if wanted.is_required or name in self.instance.dataset.columns else ""
            self.fields[f"{prefix}.{name}"] = forms.CharField(
                label=f"Column or path for its {name}",
                required=False,
                strip=False,
                initial=suggested if stored is None else stored.get(name),
                widget=forms.TextInput(CODE | {"list": "columns"}),
            )
            paths[name] = self[f"{prefix}.{name}"]
        return EvaluatorChoice(evaluator, self[prefix], paths)

    def store(self) -> EvaluationConfig:
        typed = self.cleaned_data
        uses: list[Use] = [
            (evaluator, {name: typed[path.name] for name, path in paths.items() if typed[path.name]})
            for evaluator, chosen, paths in self.choices
            if typed[chosen.name]
        ]
        return save_config(self.instance, evaluators=uses)

    def show_refusal(self, name: str, problem: str) -> None:
        if name == "column_mapping":
            evaluator, _, problem = problem.partition(": ")
            name = f"use.{evaluator}"
        super().show_refusal(name, problem)
