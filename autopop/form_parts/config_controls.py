"""The parts of a config's form that choose its candidate, and each evaluator's version and tag rules."""

from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import pydantic
from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict

from autopop.form_parts.fields import ExactTextField, JsonField, as_shown, line_numbers
from autopop.form_parts.input_paths import InputPaths
from autopop.models import EvaluationConfig, Evaluator, EvaluatorVersion, Mode, ProviderKind
from autopop.runs import replay_estimate
from autopop.runs.replay.candidate import Candidate
from autopop.runs.replay.users import RecordedUser, SimulatedUser
from autopop.runs.tagging import TagRule


class CandidateControls:
    """Adds the candidate's fields to the form. Each is named `candidate.SETTING`, as in errors."""

    def __init__(self, form: forms.BaseForm, config: EvaluationConfig) -> None:
        self.form, self.dataset = form, config.dataset
        stored = config.candidate or {}
        providers = config.dataset.team.providers.order_by("name").values_list("name", flat=True)
        choices = [("", "Recorded answers"), *((name, f"Fresh answers from {name}") for name in providers)]
        fields = {
            "provider": forms.ChoiceField(
                label="Answers to score",
                choices=choices,
                # After Back, a browser would restore this choice but not the controls that depend on it.
                widget=forms.Select({"autocomplete": "off"}),
            ),
            "model": forms.CharField(label="Model", help_text="Your own endpoint needs none."),
            "system": ExactTextField(
                label="System prompt",
                help_text="Leave it empty to send each row's recorded one.",
                widget=forms.Textarea({"rows": 4, "dir": "auto"}),
            ),
            "temperature": forms.FloatField(label="Temperature"),
            "max_tokens": forms.IntegerField(label="Max tokens"),
            "tools": JsonField(label="Tools", help_text=Candidate.model_fields["tools"].description or ""),
            "extra_body": JsonField(
                label="Extra body", help_text=Candidate.model_fields["extra_body"].description or ""
            ),
        }
        self.bound = self._add("candidate", fields, stored)
        is_whole = config.dataset.mode == Mode.SESSION
        self.user = (
            self._add("candidate.user", self._user_fields(), stored.get("user", {})) if is_whole else {}
        )
        self.is_chosen = bool(self.bound["provider"].value())
        paths = InputPaths(config.dataset, form.data if form.is_bound else None)  # type: ignore[arg-type]
        blank = Candidate(provider="any", user=RecordedUser(kind="recorded") if is_whole else None)
        own_names = {name: name for name in blank.inputs if name in paths.columns}
        mapped = own_names | stored["column_mapping"] if stored else None
        self.lines = paths.lines(blank, "sent", mapped)

    def _add(
        self, prefix: str, fields: dict[str, forms.Field], stored: dict[str, Any]
    ) -> dict[str, forms.BoundField]:
        for name, field in fields.items():
            field.required, field.initial = (
                False,
                None if stored.get(name) == [] else stored.get(name, field.initial),
            )
            self.form.fields[f"{prefix}.{name}"] = field
        return {name: self.form[f"{prefix}.{name}"] for name in fields}

    def _user_fields(self) -> dict[str, forms.Field]:
        models = self.dataset.team.providers.exclude(kind=ProviderKind.HTTP).order_by("name")
        simulated = [(each.name, f"Simulated by a model at {each}") for each in models]
        return {
            "provider": forms.ChoiceField(
                label="The user",
                choices=[("", "Says the recorded turns, in order"), *simulated],
                help_text="A simulated user has the recorded user's goal, and reacts to the new answers.",
                widget=forms.Select({"autocomplete": "off"}),
            ),
            "model": forms.CharField(label="User's model"),
            "max_turns": forms.IntegerField(
                label="Most turns", initial=SimulatedUser.model_fields["max_turns"].default
            ),
            "extra_body": JsonField(label="User's extra body"),
        }

    @property
    def has_options(self) -> bool:
        options = (self.bound[name] for name in ("temperature", "max_tokens", "tools", "extra_body"))
        return any(each.errors or each.value() not in (None, "") for each in options)

    def settings(self) -> dict[str, Any] | None:
        if not self.is_chosen:
            return None
        settings = _given(self.bound) | {"column_mapping": {line.name: line.path for line in self.lines}}
        if user := _given(self.user):
            settings["user"] = {"kind": "simulated", **user} if user["provider"] else {"kind": "recorded"}
        return settings

    def estimate(self) -> replay_estimate.Estimate:
        try:
            return replay_estimate.per_row(self.settings(), self.dataset)
        except (ValidationError, pydantic.ValidationError):  # Saving says what is wrong.
            return replay_estimate.Estimate(calls=1)


def _given(fields: dict[str, forms.BoundField]) -> dict[str, Any]:
    typed = {name: each.field.clean(each.value()) for name, each in fields.items()}
    return {name: value for name, value in typed.items() if value is not None}


class VersionControls:
    """Adds a field for each evaluator, which either follows its edits or pins one of its versions."""

    def __init__(self, form: forms.BaseForm, evaluators: list[Evaluator]) -> None:
        self.form = form
        self.numbers: dict[int, list[str]] = defaultdict(list)
        versions = EvaluatorVersion.objects.filter(evaluator__in=evaluators).order_by("-number")
        for evaluator_id, number in versions.values_list("evaluator", "number"):
            self.numbers[evaluator_id].append(str(number))

    def add(
        self, evaluator: Evaluator, pinned: EvaluatorVersion | None
    ) -> tuple[forms.BoundField, EvaluatorVersion]:
        """Returns the field, and the version that it stands for."""
        name, numbers = f"version.{evaluator.name}", self.numbers[evaluator.pk]
        follow = "", f"Follow edits (now {evaluator.version.number})"
        self.form.fields[name] = forms.ChoiceField(
            choices=[follow, *((number, f"Pin version {number}") for number in numbers)],
            required=False,
            initial=str(pinned.number) if pinned else "",
            widget=forms.Select({"class": "form-select", "aria-label": f"Version of {evaluator}"}),
        )
        field = self.form[name]
        if (number := field.value()) not in numbers:
            return field, evaluator.version
        return field, pinned if pinned and number == field.initial else evaluator.versions.get(number=number)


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
    scope: str = "turn"

    @property
    def rule(self) -> dict[str, Any]:
        value: str | float = self.value
        if self.when.startswith("score_"):
            with suppress(ValueError):  # Saving then rejects the text, and says why.
                value = float(value)
        scope = {"scope": self.scope} if self.scope == "turn" else {}
        return {"when": self.when, "value": value, "tag": self.tag, **scope}


def tag_lines(data: QueryDict | None, prefix: str, stored: list[dict[str, Any]]) -> list[TagLine]:
    """Returns an evaluator's tag rules as lines. The last is always empty, for a new rule."""
    if data is None:
        lines = [
            TagLine(number, rule.when, "" if rule.value is None else str(rule.value), rule.tag, rule.scope)
            for number, rule in enumerate(map(TagRule.model_validate, stored))
        ]
    else:
        lines = [
            TagLine(n, *(as_shown(data.get(f"{prefix}.{n}.{part}", "")) for part in TagLine._fields[1:]))
            for n in line_numbers(data, prefix, "tag")
        ]
    if not lines or lines[-1].tag:
        lines.append(TagLine(lines[-1].number + 1 if lines else 0))
    return lines
