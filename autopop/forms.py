"""The forms that set up the pipeline: sources, datasets, rules, configs and evaluators.

All other forms are in `form_parts`, beside the base classes, fields and editors that forms share.
"""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict

from autopop import filters
from autopop.analysis import reports, rule_previews
from autopop.datasets.manage import save_dataset
from autopop.db import clock
from autopop.evaluation.configs import EvaluatorUse, save_config
from autopop.evaluation.evaluators import save_evaluator
from autopop.evaluators import KINDS
from autopop.evaluators.base import Lane
from autopop.evaluators.judge import LlmJudge
from autopop.evaluators.remote import RemoteCheck
from autopop.evaluators.scores import KINDS_WITH_CHOICE
from autopop.form_parts import rule_options
from autopop.form_parts.base import NamedForm
from autopop.form_parts.config_controls import (
    OUTCOMES,
    CandidateControls,
    TagLine,
    VersionControls,
    tag_lines,
)
from autopop.form_parts.fields import (
    ExamplesField,
    PercentField,
    free_name,
    is_nullable,
    setting_field,
)
from autopop.form_parts.filter_builder import FilterBuilder
from autopop.form_parts.input_paths import InputPaths, ReplayPaths, mapping_of, tried_on
from autopop.form_parts.mapping_editor import ColumnEditor, MappedPath
from autopop.models import (
    ConfigEvaluator,
    Dataset,
    EvaluationConfig,
    Evaluator,
    EvaluatorVersion,
    Rule,
    Source,
)
from autopop.models.rules import DEFAULT_QUIET_SECONDS
from autopop.rules import documents, options, waiting
from autopop.rules.editing import save_rule
from autopop.rules.preview import Preview, Skips, add_skips, preview
from autopop.runs import debounce
from autopop.runs.scoring import check_of
from autopop.text import path_suggestions, personal_data
from autopop.traffic.sources import save_source

SETTING = "settings."
RECENT_PREVIEW = timedelta(seconds=30)


class SourceForm(NamedForm[Source]):
    class Meta:
        model = Source
        fields = ["name", "retention_days"]

    def __init__(self, data: QueryDict | None, source: Source) -> None:
        super().__init__(data, source)
        if not source.pk:
            del self.fields["retention_days"]

    def store(self) -> Source:
        return save_source(self.instance)


class DatasetForm(NamedForm[Dataset]):
    masks = forms.MultipleChoiceField(
        choices=personal_data.KINDS.items(), required=False, widget=forms.CheckboxSelectMultiple
    )

    class Meta:
        model = Dataset
        fields = ["name", "mode", "masks"]
        widgets = {"mode": forms.RadioSelect}
        help_texts = {"mode": "A turn is a user's message and its answer. The mode cannot change later."}

    def __init__(self, data: QueryDict | None, dataset: Dataset) -> None:
        super().__init__(data, dataset)
        if dataset.pk:
            del self.fields["mode"]

    def clean_masks(self) -> list[str]:
        return [kind for kind in personal_data.KINDS if kind in self.cleaned_data["masks"]]

    def store(self) -> Dataset:
        return save_dataset(self.instance)


class RuleForm(NamedForm[Rule]):
    """The rule that it is given must have a source, even if it is new."""

    source = forms.ModelChoiceField(Source.objects.none(), to_field_name="name", empty_label=None)
    sample_rate = PercentField(
        label="Share to keep, in %", help_text="10 keeps a tenth of the matches, and always the same tenth."
    )
    # These take no input. They show errors about the whole filter or the whole mapping.
    filter = forms.Field(required=False, disabled=True)
    mapping = forms.Field(required=False, disabled=True)

    preview: Preview | None = None
    preview_problem = ""
    skips_report: reports.ReportState[Skips] | None = None
    dropped: waiting.DroppedCount | None = None

    class Meta:
        model = Rule
        fields = ["name", "source", "sample_rate", "daily_cap", "quiet_seconds", "skip_duplicates"]
        labels = {
            "daily_cap": "Most rows a day",
            "quiet_seconds": "Quiet period, in seconds",
            "skip_duplicates": "Skip exact duplicates of rows that are already in the dataset",
        }
        widgets = {"daily_cap": forms.NumberInput({"placeholder": "No limit"})}
        help_texts = {
            "daily_cap": "The rest are not lost: they wait for the next day.",
            "quiet_seconds": "A conversation is read once it ends, or has been silent this long.",
        }

    def __init__(self, data: QueryDict | None, rule: Rule, *, is_draft: bool = False) -> None:
        """With `is_draft`, the form was sent only for a preview, and is not saved."""
        super().__init__(data, rule)
        mode = self.instance.mode = rule.dataset.mode
        sources, choice = rule.dataset.team.sources.order_by("name"), self.fields["source"]
        assert isinstance(choice, forms.ModelChoiceField)
        choice.queryset = sources
        del self.fields["name"].widget.attrs["autofocus"]  # htmx would refocus it after each preview.
        self.initial["source"] = rule.source.name
        self.fields.update(rule_options.fields(rule))
        if rule.quiet_seconds is None:
            self.initial["quiet_seconds"] = DEFAULT_QUIET_SECONDS[mode]

        self.columns = ColumnEditor(
            data, rule.mapping, default=documents.DEFAULT_MAPPING[mode], fields=documents.FIELDS[mode]
        )
        conditions = filters.parse(rule.filter)
        if data is None:
            self.builder = FilterBuilder(source=rule.source, mode=mode, conditions=conditions)
        else:
            source = next((each for each in sources if each.name == data.get("source")), rule.source)
            self.builder = FilterBuilder.from_data(data, source=source, mode=mode)
        if self.builder.conditions != conditions:
            self.instance.filter = self.builder.query
        self.instance.mapping = self.columns.mapping
        self.is_draft = is_draft or self.builder.has_acted or self.columns.has_acted
        self.fields["name"].required = not self.is_draft

    def clean(self) -> None:
        super().clean()
        rule_options.apply(self, self.instance)

    def add_save_error(self, name: str, error: ValidationError) -> None:
        super().add_save_error(rule_options.ERROR_FIELDS.get(name, name), error)

    def submit(self) -> Any:
        return None if self.is_draft else super().submit()

    def store(self) -> Rule | None:
        """Returns None, without saving, if the user must first choose what happens to waiting sessions."""
        if not self.builder.is_valid:
            raise ValidationError("Nothing was saved. Finish or remove the marked conditions.")
        if not self.columns.is_valid:
            raise ValidationError("Nothing was saved. Correct or remove the marked columns.")
        if isinstance(self.edited, Rule):  # It may have been paused since this request read it.
            self.instance.is_enabled = self.edited.is_enabled
        choice = self.data.get("waiting")
        if self.instance.pk and not choice:
            self.dropped = waiting.count_dropped(self.instance)
            if self.dropped.sessions:
                return None
        return save_rule(self.instance, drop_waiting=choice == "drop")

    def load_preview(self) -> None:
        self.is_valid()  # This copies the valid fields to the instance.
        if not self.builder.is_valid:
            self.preview_problem = "Finish or remove each condition to see what matches."
            return
        try:
            options.clean(self.instance)
            self.preview = preview(self.instance)
            if self.preview.wanted and (query := rule_previews.query(self.instance)):
                self.skips_report = query.read()
                if skips := self.skips_report.figures:
                    add_skips(self.instance, self.preview, skips)
            self.dropped = waiting.count_dropped(self.instance) if self.instance.pk else None
        except ValidationError as error:
            self.preview_problem = " ".join(error.messages)
            return
        for line in self.columns.lines:
            line.try_on(self.preview.documents)

    @property
    def awaits_skips(self) -> bool:
        """Under steady traffic the figures are never current, so the page settles for recent ones."""
        report = self.skips_report
        if report is None or report.is_current:
            return False
        return report.made_at is None or clock.now() - report.made_at > RECENT_PREVIEW

    @property
    def suggested_paths(self) -> list[str]:
        found = path_suggestions.suggest(self.preview.documents) if self.preview else []
        return list(dict.fromkeys([*documents.FIELDS[self.instance.mode], *found]))

    @property
    def masks(self) -> list[str]:
        return [label for kind, label in personal_data.KINDS.items() if kind in self.instance.dataset.masks]


class EvaluatorChoice(NamedTuple):
    """One evaluator's part of a config's form: its checkbox, version, input paths and tag rules."""

    evaluator: Evaluator
    chosen: forms.BoundField
    pin: forms.BoundField
    version: EvaluatorVersion
    lines: list[MappedPath]
    tag_lines: list[TagLine]

    @property
    def tag_rules(self) -> list[dict[str, Any]]:
        return [line.rule for line in self.tag_lines if line.tag.strip()]

    @property
    def use(self) -> EvaluatorUse:
        pinned = self.version if self.pin.value() else None
        return EvaluatorUse(self.evaluator, mapping_of(self.lines), self.tag_rules, pinned)


class ConfigForm(NamedForm[EvaluationConfig]):
    outcomes = OUTCOMES

    class Meta:
        model = EvaluationConfig
        fields = ["name", "auto_run_on_append", "debounce_seconds", "max_concurrent"]
        labels = {
            "auto_run_on_append": "Score new rows automatically",
            "debounce_seconds": "Wait for more rows (debounce), in seconds",
            "max_concurrent": "Outside calls at once",
        }
        help_texts = {
            "auto_run_on_append": "Rows that are already there stay unscored until you ask.",
            "debounce_seconds": "Rows that arrive within this time share one run.",
            "max_concurrent": "Matters only where a model or your own service is called.",
        }

    def __init__(
        self,
        data: QueryDict | None,
        config: EvaluationConfig,
        *,
        can_automate: bool,
        query: Mapping[str, str] = {},
    ) -> None:
        """`query` is the URL's. With `newest` in it, the evaluator that was just made starts out chosen."""
        super().__init__(data, config)
        if not can_automate:
            del self.fields["auto_run_on_append"], self.fields["debounce_seconds"]
        if not config.pk:
            self.initial.update(name=free_name("checks", config.dataset.configs), auto_run_on_append=True)
        # This takes no input. It shows errors about the whole list of evaluators.
        self.fields["evaluators"] = forms.Field(required=False, disabled=True)
        self.candidate = CandidateControls(self, config)
        self.is_replay = self.candidate.is_chosen
        has_switched = data is not None and self.is_replay != (data.get("paths_for") == "fresh")
        paths_class = ReplayPaths if self.is_replay else InputPaths
        self.paths = paths_class(config.dataset, data, has_switched=has_switched)
        stored = {use.evaluator_id: use for use in config.evaluators.with_versions()} if config.pk else {}
        evaluators = list(config.dataset.team.evaluators.select_related("current").order_by("name"))
        # The evaluators in use come first and keep their order, which is that of the scores on every page.
        places = {pk: place for place, pk in enumerate(stored)}
        evaluators.sort(key=lambda each: places.get(each.pk, len(places)))
        added = max((each.pk for each in evaluators), default=None) if "newest" in query else None
        self._tried = tried_on(config.dataset, query)
        self._versions = VersionControls(self, evaluators)
        self.choices = [self._choice(each, stored.get(each.pk), each.pk == added) for each in evaluators]

    def _choice(self, evaluator: Evaluator, use: ConfigEvaluator | None, is_added: bool) -> EvaluatorChoice:
        prefix = f"use.{evaluator.name}"
        self.fields[prefix] = forms.BooleanField(
            label=evaluator.name, required=False, initial=use is not None or is_added
        )
        pin, version = self._versions.add(evaluator, use.pinned_version if use else None)
        if use is None:
            lines = self.paths.lines(check_of(version), prefix, known=self._tried if is_added else {})
        elif version == use.version:
            lines = self.paths.lines(check_of(version), prefix, use.column_mapping)
        else:  # Another version may have other inputs.
            lines = self.paths.lines(check_of(version), prefix, known=use.column_mapping)
        tags = tag_lines(self.paths.data, f"tags.{evaluator.name}", use.tag_rules if use else [])
        return EvaluatorChoice(evaluator, self[prefix], pin, version, lines, tags)

    @property
    def chosen(self) -> list[EvaluatorChoice]:
        return [choice for choice in self.choices if choice.chosen.value()]

    @property
    def estimate(self) -> dict[str, float | None] | None:
        """Estimates the outside calls a day, or returns None if the config makes none."""
        callers = sum(KINDS[each.version.kind].lane == Lane.REMOTE for each in self.chosen)
        replay = self.candidate.estimate()
        if not (callers := callers + round(replay.calls)):
            return None
        rows = debounce.rows_per_day(self.instance.dataset)
        return {"rows": round(rows), "callers": callers, "calls": round(rows * callers), "cost": replay.cost}

    def store(self) -> EvaluationConfig:
        self.instance.candidate = self.candidate.settings()
        return save_config(self.instance, evaluators=[choice.use for choice in self.chosen])

    def add_save_error(self, name: str, error: ValidationError) -> None:
        (problem,) = error.messages
        if name in ("column_mapping", "tag_rules", "version") and error.params:
            problem = ("Tag rule: " if name == "tag_rules" else "") + error.params["problem"]
            name = f"use.{error.params['evaluator']}"
        elif name.startswith("candidate.user.simulated."):
            name = name.replace(".simulated", "")
        elif name.startswith("candidate") and name not in self.fields:
            problem = f"Sent from each row: {problem}" if "column_mapping" in name else problem
            name = "candidate.tools" if name.startswith("candidate.tools") else "candidate.provider"
        super().add_save_error(name, ValidationError(problem))


class EvaluatorForm(NamedForm[Evaluator]):
    class Meta:
        model = Evaluator
        fields = ["name", "lower_is_better"]
        labels = {"lower_is_better": "Better scores are"}
        help_texts = {
            "lower_is_better": "Breakdowns, comparisons and alerts go by this. Automatic takes lower as "
            "better for a latency, a cost, tokens or a distance, but never for a judge's scale."
        }

    def __init__(
        self, data: QueryDict | None, evaluator: Evaluator, *, kind: str, settings: dict[str, Any]
    ) -> None:
        super().__init__(data, evaluator)
        self.kind, self.starting_settings = kind, settings
        check = KINDS[kind]
        self.schemas = check.model_json_schema()["properties"]
        self.schemas.pop("lower_is_better", None)  # A judge's setting follows the evaluator's field.
        has_examples = self.schemas.pop("examples", None) and settings.get("examples")
        direction = self.fields.pop("lower_is_better")
        for name, schema in self.schemas.items():
            self.fields[SETTING + name] = setting_field(
                schema,
                initial=settings.get(name, schema.get("default")),
                required=check.model_fields[name].is_required(),
            )
        if has_examples:
            self.fields[f"{SETTING}examples"] = ExamplesField(settings["examples"], team_id=evaluator.team_id)
        if issubclass(check, KINDS_WITH_CHOICE):
            direction.widget.choices = [("unknown", "Automatic"), ("false", "Higher"), ("true", "Lower")]
            self.fields["lower_is_better"] = direction
        self.provider_kinds = check.provider_kinds if issubclass(check, RemoteCheck) else ()
        if self.provider_kinds:
            usable = evaluator.team.providers.filter(kind__in=self.provider_kinds)
            self.providers = list(usable.order_by("-pk").values_list("name", flat=True))
            # An old version's provider may have been deleted. The user must then choose another, so
            # that rows are not sent to one that happens to come first.
            named = settings.get("provider")
            gone = [("", f"Choose one in place of {named}")] if named and named not in self.providers else []
            self.fields[f"{SETTING}provider"] = forms.ChoiceField(
                label="Provider", choices=gone + [(name, name) for name in self.providers], initial=named
            )

    @property
    def settings(self) -> dict[str, Any]:
        """The settings as typed, leaving out invalid ones. An unbound form gives its starting settings."""
        if not self.is_bound:
            return self.starting_settings
        self.is_valid()
        settings = {}
        for name, schema in self.schemas.items():
            value = self.cleaned_data.get(SETTING + name)
            if name in self.starting_settings and SETTING + name not in self.changed_data:
                # An untouched setting keeps its exact value, which its control may not be able to hold.
                settings[name] = self.starting_settings[name]
            elif value in (None, "", []) and is_nullable(schema):
                settings[name] = None
            elif value is not None and (SETTING + name in self.data or value is False):
                settings[name] = value
        if examples := self.cleaned_data.get(f"{SETTING}examples"):
            settings["examples"] = examples
        if self.kind == LlmJudge.kind and self.cleaned_data.get("lower_is_better"):
            settings["lower_is_better"] = True  # A trial sees only the settings, not the evaluator.
        return settings

    def store(self) -> Evaluator:
        return save_evaluator(self.instance, kind=self.kind, settings=self.settings)

    def add_save_error(self, name: str, error: ValidationError) -> None:
        # An error about a part of a setting, such as `settings.choices.0`, goes beside that setting.
        super().add_save_error(".".join(name.split(".")[:2]), error)
