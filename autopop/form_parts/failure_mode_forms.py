"""Forms for naming a failure mode, putting notes in one, and making its judge."""

import re
from copy import copy
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Count
from django.http import QueryDict
from django.utils.text import slugify

from autopop.evaluators.judge import LlmJudge
from autopop.evaluators.words import counted
from autopop.form_parts.base import EditForm, SavingForm
from autopop.form_parts.fields import CODE, NameField, free_name, normalize_newlines
from autopop.models import FailureMode, Team
from autopop.notes import failure_modes, store
from autopop.reviews import mode_judges, suggested_modes

NEW_DATASET = "+new"


class IdsField(forms.Field):
    """The values of the ticked boxes."""

    widget = forms.MultipleHiddenInput

    def to_python(self, value: Any) -> list[int]:
        if not all(re.fullmatch(r"[0-9]{1,18}", each) for each in value or ()):
            raise ValidationError("These are not ids. Open the page again.")
        return list(map(int, value or ()))


class FailureModeForm(EditForm, forms.Form):
    name = forms.CharField(
        help_text="What goes wrong, such as “Promises a refund that the policy forbids”.",
        widget=forms.TextInput({"autofocus": True, "autocomplete": "off"}),
    )
    description = forms.CharField(
        required=False,
        help_text="What counts, and what does not. A judge's prompt starts from this.",
        widget=forms.Textarea({"rows": 5}),
    )

    def __init__(self, data: QueryDict | None, mode: FailureMode) -> None:
        super().__init__(data, initial={"name": mode.name, "description": mode.description})
        self.instance = copy(mode)
        if mode.pk:
            self.start_from(mode)

    def store(self) -> FailureMode:
        self.instance.name = self.cleaned_data["name"]
        self.instance.description = normalize_newlines(self.cleaned_data["description"])
        return failure_modes.save_failure_mode(self.instance)


class MergeForm(SavingForm, forms.Form):
    def __init__(self, data: QueryDict | None, mode: FailureMode) -> None:
        super().__init__(data)
        self.mode = mode
        others = mode.team.failure_modes.exclude(pk=mode.pk).order_by("name")
        self.fields["into"] = forms.ModelChoiceField(others, label="Merge into", empty_label="Choose one")

    def store(self) -> FailureMode:
        into: FailureMode = self.cleaned_data["into"]
        failure_modes.merge_failure_mode(self.mode, into=into)
        return into


class GroupForm(SavingForm, forms.Form):
    """Puts notes in the failure mode of this name, which is made if the team lacks it."""

    name = forms.CharField(error_messages={"required": "Give the failure mode a name."})
    note = IdsField(required=False)
    result = IdsField(required=False)  # Judges' reasons, which become notes.

    def __init__(self, data: QueryDict, team: Team) -> None:
        super().__init__(data)
        self.team = team

    @transaction.atomic
    def store(self) -> FailureMode:
        given = self.cleaned_data
        if not given["note"] and not given["result"]:
            raise ValidationError("Tick the notes that belong together.")
        (mode,) = failure_modes.get_or_create(self.team, [given["name"]])
        suggested_modes.note_reasons(mode, given["result"])
        store.set_failure_mode(mode, given["note"])
        return mode


class ModeJudgeForm(SavingForm, forms.Form):
    name = NameField(max_length=100)
    question = forms.CharField(
        label="Prompt",
        help_text="The judge reads the conversation, and then this. A pass means that the failure is absent.",
        widget=forms.Textarea({"rows": 9}),
    )
    provider = forms.ChoiceField()
    model = forms.CharField(
        max_length=200, help_text="Its name at the provider.", widget=forms.TextInput(CODE)
    )
    dataset = forms.ChoiceField(
        widget=forms.RadioSelect,
        help_text="Each marked row gets a review from you, which says that it fails.",
    )

    def __init__(self, data: QueryDict | None, mode: FailureMode, username: str) -> None:
        team, self.mode, self.username = mode.team, mode, username
        self.providers = list(team.providers.filter(kind__in=LlmJudge.provider_kinds).order_by("name"))
        found = mode_judges.datasets_for(mode)
        self.datasets = {dataset.name: dataset for dataset, _ in found}
        self.choices = [
            (each.name, f"{each}, which has {counted(rows, 'marked row')}") for each, rows in found
        ]
        if sessions := mode.notes.aggregate(sessions=Count("session", distinct=True))["sessions"]:
            self.choices.append(
                (NEW_DATASET, f"A new dataset of the {counted(sessions, 'marked conversation')}")
            )
        last = team.evaluators.filter(current__kind=LlmJudge.kind).order_by("current").last()
        wanted = slugify(mode.name)[:60].strip("-_") or "failure-mode"
        initial = {
            "name": free_name(free_name(wanted, team.evaluators), team.datasets),
            "question": mode_judges.draft_question(mode),
            "dataset": self.choices[0][0] if self.choices else None,
            **{name: last.version.settings[name] for name in ("provider", "model") if last},
        }
        super().__init__(data, initial=initial)
        options = {"provider": [(each.name, each.name) for each in self.providers], "dataset": self.choices}
        for name, choices in options.items():
            field = self.fields[name]
            assert isinstance(field, forms.ChoiceField)
            field.choices = choices

    def store(self) -> mode_judges.MadeJudge:
        given = self.cleaned_data
        return mode_judges.make_judge(
            self.mode,
            name=given["name"],
            question=normalize_newlines(given["question"]),
            provider=given["provider"],
            model=given["model"],
            dataset=self.datasets.get(given["dataset"]),
            reviewer=self.username,
        )

    def add_save_error(self, name: str, error: ValidationError) -> None:
        name = name.removeprefix("settings.")
        super().add_save_error("question" if name == "prompt" else name, error)
