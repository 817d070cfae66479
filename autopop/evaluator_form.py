"""An evaluator's form, made from its kind's fields, and trying what is typed in it on rows."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from autopop import mapping
from autopop.evaluators import KINDS
from autopop.evaluators.remote import RemoteCheck
from autopop.forms import NamedForm
from autopop.input_paths import InputPaths, ReplayPaths, mapping_of
from autopop.mapping_editor import MappedPath
from autopop.models import Dataset, EvaluationResult, Evaluator
from autopop.reviews import drafts
from autopop.reviews.scopes import Scope
from autopop.runs import trial
from autopop.runs.evaluators import build, save_evaluator
from autopop.setting_fields import is_nullable, setting_field

PREFIX = "settings."
LISTED_DIFFERENCES = 50


class EvaluatorForm(NamedForm[Evaluator]):
    class Meta:
        model = Evaluator
        fields = ["name"]

    def __init__(self, data: Any, evaluator: Evaluator, *, kind: str, settings: dict[str, Any]) -> None:
        super().__init__(data, evaluator)
        self.kind, self.starting_settings = kind, settings
        check = KINDS[kind]
        self.schemas = check.model_json_schema()["properties"]
        for name, schema in self.schemas.items():
            self.fields[PREFIX + name] = setting_field(
                schema,
                initial=settings.get(name, schema.get("default")),
                required=check.model_fields[name].is_required(),
            )
        self.provider_kinds = check.provider_kinds if issubclass(check, RemoteCheck) else ()
        if self.provider_kinds:
            fitting = evaluator.team.providers.filter(kind__in=self.provider_kinds)
            self.providers = list(fitting.order_by("-pk").values_list("name", flat=True))
            self.fields[f"{PREFIX}provider"] = forms.ChoiceField(
                label="Provider",
                choices=[(name, name) for name in self.providers],
                initial=settings.get("provider"),
            )

    @property
    def settings(self) -> dict[str, Any]:
        settings = {}
        for name, schema in self.schemas.items():
            value = self.cleaned_data[PREFIX + name]
            if name in self.starting_settings and PREFIX + name not in self.changed_data:
                # Exact, even where a control cannot hold it.
                settings[name] = self.starting_settings[name]
            elif value in (None, "", []) and is_nullable(schema):
                settings[name] = None
            elif value is not None and (PREFIX + name in self.data or value is False):
                settings[name] = value
        return settings

    def store(self) -> Evaluator:
        return save_evaluator(self.instance, kind=self.kind, settings=self.settings)

    def show_refusal(self, name: str, problem: str) -> None:
        super().show_refusal(".".join(name.split(".")[:2]), problem)


class Trial:
    """What the form's settings make of a dataset's newest rows. The evaluator needs no name for this."""

    def __init__(self, form: EvaluatorForm, dataset: Dataset) -> None:
        self.paths = InputPaths(dataset, form.data)  # type: ignore[arg-type]
        self.lines: list[MappedPath] = []
        self.rows: list[Any] = []
        form.errors.pop("name", None)
        try:
            if not form.errors:
                self._run(form, dataset)
        except ValidationError as error:
            form.show_refusals(error)
        self.problems = [
            f"{form[name].label}: {problem}" if name in form.fields else str(problem)
            for name, problems in form.errors.items()
            for problem in problems
        ]

    def _run(self, form: EvaluatorForm, dataset: Dataset) -> None:
        self.lines = self.paths.lines(build(form.kind, form.settings), f"try.{dataset.name}")
        columns = mapping_of(self.lines)
        tried = trial.try_on_rows(
            dataset=dataset, kind=form.kind, settings=form.settings, column_mapping=columns
        )
        for row in tried:
            inputs = {name: mapping.resolve(path, row.cells) for name, path in columns.items()}
            self.rows.append((row, EvaluationResult(**row.result), inputs))


class ReviewedTrial(Trial):
    """The form's settings against the current version, on rows that people have reviewed."""

    def __init__(self, form: EvaluatorForm, scope: Scope) -> None:
        self.scope = scope
        self.test: drafts.DraftTest | None = None
        super().__init__(form, scope.config.dataset)

    def _run(self, form: EvaluatorForm, dataset: Dataset) -> None:
        if self.scope.is_replay:
            self.paths = ReplayPaths(dataset, self.paths.data, has_switched=False)
        lines = self.paths.lines(build(form.kind, form.settings), f"test.{self.scope.config.pk}")
        self.lines = [line for line in lines if line.name not in self.scope.mapping]
        self.test = drafts.try_draft(
            self.scope, kind=form.kind, settings=form.settings, column_mapping=mapping_of(self.lines)
        )
        self.rows = self.test.differences[:LISTED_DIFFERENCES]
