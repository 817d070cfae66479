"""The part of a config's form that names its candidate."""

from typing import Any

from django import forms

from autopop.form_parts.fields import ExactTextField, JsonField
from autopop.form_parts.input_paths import InputPaths
from autopop.models import EvaluationConfig
from autopop.runs.replay.candidate import Candidate


class CandidateControls:
    """Adds its fields to the form, each named `candidate.SETTING` as refusals name them."""

    def __init__(self, form: forms.BaseForm, config: EvaluationConfig) -> None:
        self.form = form
        stored = config.candidate or {}
        providers = config.dataset.team.providers.order_by("name").values_list("name", flat=True)
        choices = [("", "Recorded answers"), *((name, f"Fresh answers from {name}") for name in providers)]
        fields = {
            "provider": forms.ChoiceField(
                label="Answers to score",
                choices=choices,
                # After Back, a browser would restore this choice but not the controls that follow it.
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
        }
        for name, field in fields.items():
            field.required, field.initial = False, None if stored.get(name) == [] else stored.get(name)
            form.fields[f"candidate.{name}"] = field
        self.bound = {name: form[f"candidate.{name}"] for name in fields}
        self.is_chosen = bool(self.bound["provider"].value())
        paths = InputPaths(config.dataset, form.data if form.is_bound else None)  # type: ignore[arg-type]
        own_names = {name: name for name in Candidate(provider="any").inputs if name in paths.columns}
        mapped = own_names | stored["column_mapping"] if stored else None
        self.lines = paths.lines(Candidate(provider="any"), "sent", mapped)

    @property
    def has_options(self) -> bool:
        options = (self.bound[name] for name in ("temperature", "max_tokens", "tools"))
        return any(each.errors or each.value() not in (None, "") for each in options)

    def settings(self) -> dict[str, Any] | None:
        typed = {name: self.form.cleaned_data[each.name] for name, each in self.bound.items()}
        given = {name: value for name, value in typed.items() if value is not None}
        paths = {line.name: line.path for line in self.lines}
        return given | {"column_mapping": paths} if self.is_chosen else None
