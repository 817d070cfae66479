"""Forms turn what was typed into values. The functions that they call to save hold the validation."""

import json
from copy import copy
from typing import Any, TypeVar

from django import forms
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.core.signing import BadSignature, Signer
from django.db import transaction
from django.db.models import Model
from django.forms.utils import pretty_name
from django.http import Http404

from autopop.form_parts.fields import NameField
from autopop.teams import audit, edits

M = TypeVar("M", bound=Model)


class SavingForm(forms.BaseForm):
    def store(self) -> Any:
        raise NotImplementedError

    def submit(self) -> Any:
        """What was stored. Or None, with each refusal beside its field."""
        if not self.is_valid():
            return None
        try:
            return self.store()
        except ValidationError as error:
            self.show_refusals(error)
            return None

    def show_refusals(self, error: ValidationError) -> None:
        for name, problems in error.update_error_dict({}).items():
            for problem in ValidationError(problems).messages:
                self.show_refusal(name, problem)

    def show_refusal(self, name: str, problem: str) -> None:
        self.add_error(name if name in self.fields else None, problem)


class EditForm(SavingForm):
    """Carries the settings that its reader started from, and refuses once if they have changed since."""

    seen_settings = ""
    changes_by_others: list[tuple[str, str, str]] | None = None
    edited: Model | None = None
    _signer = Signer(salt="autopop.edits")

    def start_from(self, thing: Model) -> None:
        self.edited = copy(thing)
        if self.is_bound:
            self.seen_settings = self.data.get("seen_settings", "")
        else:
            self.seen_settings = self._signer.sign_object(edits.settings_of(thing), compress=True)

    def submit(self) -> Any:
        if self.edited is None or not self.is_valid():
            return super().submit()
        with transaction.atomic():
            return None if self.is_overtaken() else super().submit()

    def is_overtaken(self) -> bool:
        """It keeps other edits out until the transaction ends."""
        if self.edited is None:
            return False
        try:
            self.edited = edits.locked(self.edited)
        except ObjectDoesNotExist:
            raise Http404 from None
        return bool(self.seen_settings) and self._note_changes(edits.settings_of(self.edited))

    def _note_changes(self, current: dict[str, Any]) -> bool:
        try:
            seen = self._signer.unsign_object(self.seen_settings)
        except BadSignature:  # the installation's key has changed, so every setting is shown
            seen = {}
        # As text, because the order of a rule's columns counts.
        names = [
            name for name in current | seen if json.dumps(seen.get(name)) != json.dumps(current.get(name))
        ]
        lines = audit.lines(*({name: side.get(name) for name in names} for side in (seen, current)))
        self.changes_by_others = [(self._label(name), before, after) for name, before, after in lines]
        self.seen_settings = self._signer.sign_object(current, compress=True)
        return bool(lines)

    def _label(self, name: str) -> str:
        # A share is typed as a percentage but shown as stored, so its label would mislead.
        is_labelled = name in self.fields and name != "sample_rate"
        return str(self[name].label) if is_labelled else pretty_name(name.replace(".", ": "))


class NamedForm(EditForm, forms.ModelForm[M]):
    name = NameField(max_length=100)

    def __init__(self, data: Any, thing: M) -> None:
        # A copy, so that the page around a refused form still shows, and links to, the stored name.
        super().__init__(data, instance=copy(thing))
        if thing.pk:
            self.start_from(thing)
        self.fields["name"].widget.attrs.update(autofocus=not thing.pk and not data, autocomplete="off")
