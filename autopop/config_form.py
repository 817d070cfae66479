"""A config's form: its settings, and for each evaluator the paths of its inputs and its tag rules."""

from contextlib import suppress
from typing import Any, NamedTuple

from django import forms
from django.http import QueryDict

from autopop.candidate_form import CandidateControls
from autopop.controls import as_shown, line_numbers
from autopop.evaluators import KINDS
from autopop.evaluators.base import Lane
from autopop.forms import NamedForm
from autopop.free_names import free_name
from autopop.input_paths import InputPaths, ReplayPaths, mapping_of
from autopop.mapping_editor import MappedPath
from autopop.models import ConfigEvaluator, EvaluationConfig, Evaluator, Mode
from autopop.runs import outlook
from autopop.runs.configs import Use, save_config
from autopop.runs.evaluators import check_of

OUTCOMES = {
    "failed": "If it fails",
    "passed": "If it passes",
    "error": "If it gives an error",
    "label": "If the label is",
    "score_below": "If the score is below",
    "score_above": "If the score is above",
}


class TagLine(NamedTuple):
    number: int
    when: str = "failed"
    value: str = ""
    tag: str = ""

    @property
    def rule(self) -> dict[str, Any]:
        value: str | float = self.value
        if self.when.startswith("score_"):
            with suppress(ValueError):  # saving refuses it, and says why
                value = float(value)
        return {"when": self.when, "value": value, "tag": self.tag}


def tag_lines(data: QueryDict | None, prefix: str, stored: list[dict[str, Any]]) -> list[TagLine]:
    """The last is always empty, for one more rule."""
    if data is None:
        lines = [
            TagLine(number, rule["when"], "" if rule["value"] is None else str(rule["value"]), rule["tag"])
            for number, rule in enumerate(stored)
        ]
    else:
        lines = [
            TagLine(n, *(as_shown(data.get(f"{prefix}.{n}.{part}", "")) for part in TagLine._fields[1:]))
            for n in line_numbers(data, prefix, "tag")
        ]
    if not lines or lines[-1].tag:
        lines.append(TagLine(lines[-1].number + 1 if lines else 0))
    return lines


class EvaluatorChoice(NamedTuple):
    evaluator: Evaluator
    chosen: forms.BoundField
    lines: list[MappedPath]
    tag_lines: list[TagLine]

    @property
    def tag_rules(self) -> list[dict[str, Any]]:
        return [line.rule for line in self.tag_lines if line.tag.strip()]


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
        self, data: Any, config: EvaluationConfig, *, can_automate: bool, adds_newest: bool = False
    ) -> None:
        super().__init__(data, config)
        if not can_automate:
            del self.fields["auto_run_on_append"], self.fields["debounce_seconds"]
        if not config.pk:
            self.initial.update(name=free_name("checks", config.dataset.configs), auto_run_on_append=True)
        # It takes no input, and is where refusals of the choice as a whole are shown.
        self.fields["evaluators"] = forms.Field(required=False, disabled=True)
        self.candidate = CandidateControls(self, config) if config.dataset.mode == Mode.MESSAGE else None
        self.is_replay = bool(self.candidate and self.candidate.is_chosen)
        has_switched = data is not None and self.is_replay != (data.get("paths_for") == "fresh")
        paths = ReplayPaths if self.is_replay else InputPaths
        self.paths = paths(config.dataset, data, has_switched=has_switched)
        stored = {use.evaluator_id: use for use in config.evaluators.all()} if config.pk else {}
        evaluators = list(config.dataset.team.evaluators.select_related("current").order_by("name"))
        # Those in use come first and keep their order, which is that of their scores on every page.
        places = {pk: place for place, pk in enumerate(stored)}
        evaluators.sort(key=lambda each: places.get(each.pk, len(places)))
        added = max((each.pk for each in evaluators), default=None) if adds_newest else None
        self.choices = [self._choice(each, stored.get(each.pk), each.pk == added) for each in evaluators]

    def _choice(self, evaluator: Evaluator, use: ConfigEvaluator | None, is_added: bool) -> EvaluatorChoice:
        prefix = f"use.{evaluator.name}"
        self.fields[prefix] = forms.BooleanField(
            label=evaluator.name, required=False, initial=use is not None or is_added
        )
        check = check_of(evaluator.version)
        lines = self.paths.lines(check, prefix, use.column_mapping if use else None)
        for line in lines:
            if not line.path and check.inputs[line.name].is_required:
                line.problem = "Choose the column that holds this."
        tags = tag_lines(self.paths.data, f"tags.{evaluator.name}", use.tag_rules if use else [])
        return EvaluatorChoice(evaluator, self[prefix], lines, tags)

    @property
    def chosen(self) -> list[EvaluatorChoice]:
        return [choice for choice in self.choices if choice.chosen.value()]

    @property
    def estimate(self) -> dict[str, int] | None:
        """Of outside calls a day, if any chosen evaluator makes them."""
        callers = sum(KINDS[each.evaluator.version.kind].lane == Lane.REMOTE for each in self.chosen)
        if not (callers := callers + self.is_replay):
            return None
        rows = outlook.rows_per_day(self.instance.dataset)
        return {"rows": round(rows), "callers": callers, "calls": round(rows * callers)}

    def store(self) -> EvaluationConfig:
        uses = [Use(each.evaluator, mapping_of(each.lines), each.tag_rules) for each in self.chosen]
        self.instance.candidate = self.candidate.settings() if self.candidate else None
        return save_config(self.instance, evaluators=uses)

    def show_refusal(self, name: str, problem: str) -> None:
        if name in ("column_mapping", "tag_rules"):
            evaluator, _, problem = problem.partition(": ")
            problem = f"Tag rule: {problem}" if name == "tag_rules" else problem
            name = f"use.{evaluator}"
        elif name.startswith("candidate") and name not in self.fields:
            problem = f"Sent from each row: {problem}" if "column_mapping" in name else problem
            name = "candidate.tools" if name.startswith("candidate.tools") else "candidate.provider"
        super().show_refusal(name, problem)
