"""The base classes of forms that save something.

A form only turns what was typed into values. The rules are in the function that its `store` calls, which the
API and the admin call too. That function raises ValidationError, and the form shows it beside the field.
"""

import json
from copy import copy
from typing import Any

from django import forms
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.core.signing import BadSignature, Signer
from django.db import transaction
from django.db.models import Model
from django.forms.utils import pretty_name
from django.http import Http404, QueryDict

from autopop.errors import OverLimit
from autopop.form_parts.fields import NameField
from autopop.models.base import M
from autopop.teams import audit, edits


class SavingForm(forms.BaseForm):
    def store(self) -> Any:
        """Saves the cleaned data, and returns what was saved."""
        raise NotImplementedError

    def submit(self) -> Any:
        """Validates and saves. Returns what was saved, or None if the form now has errors to show."""
        if not self.is_valid():
            return None
        try:
            return self.store()
        except ValidationError as error:
            self.add_save_errors(error)
        except OverLimit as error:
            self.add_error(None, str(error))
        return None

    def add_save_errors(self, error: ValidationError) -> None:
        for name, errors in error.update_error_dict({}).items():
            for each in errors:
                self.add_save_error(name, each)

    def add_save_error(self, name: str, error: ValidationError) -> None:
        """Override this where the names in errors, which are the API's, differ from the form's fields."""
        self.add_error(name if name in self.fields else None, error)


class EditForm(SavingForm):
    """Keeps an edit from silently undoing someone else's.

    The page carries the settings that it was opened with, signed, in `seen_settings`. If the stored ones
    differ when it is sent, nothing is saved and the differences are shown. Sending it again saves.
    """

    seen_settings = ""
    changes_by_others: list[tuple[str, str, str]] | None = None
    edited: Model | None = None
    _signer = Signer(salt="autopop.edits")

    def start_from(self, instance: Model) -> None:
        self.edited = copy(instance)
        if self.is_bound:
            self.seen_settings = self.data.get("seen_settings", "")
        else:
            self.seen_settings = self._signer.sign_object(edits.settings_of(instance), compress=True)

    def submit(self) -> Any:
        if self.edited is None or not self.is_valid():
            return super().submit()
        with transaction.atomic():
            return None if self.has_conflict() else super().submit()

    def has_conflict(self) -> bool:
        """Whether someone else has changed the settings. It locks them until the transaction ends."""
        if self.edited is None:
            return False
        try:
            self.edited = edits.locked(self.edited)
        except ObjectDoesNotExist:
            raise Http404 from None
        return bool(self.seen_settings) and self._find_changes(edits.settings_of(self.edited))

    def _find_changes(self, current: dict[str, Any]) -> bool:
        try:
            seen = self._signer.unsign_object(self.seen_settings)
        except BadSignature:  # The secret key has changed, so every setting is shown as changed.
            seen = {}
        # They are compared as JSON text, because the order of a rule's columns matters.
        names = [
            name for name in current | seen if json.dumps(seen.get(name)) != json.dumps(current.get(name))
        ]
        lines = audit.lines(*({name: side.get(name) for name in names} for side in (seen, current)))
        self.changes_by_others = [(self._label(name), before, after) for name, before, after in lines]
        self.seen_settings = self._signer.sign_object(current, compress=True)
        return bool(lines)

    def _label(self, name: str) -> str:
        # The sample rate's label says "%", but the table of changes shows the stored fraction.
        is_labelled = name in self.fields and name != "sample_rate"
        return str(self[name].label) if is_labelled else pretty_name(name.replace(".", ": "))


class NamedForm(EditForm, forms.ModelForm[M]):
    name = NameField(max_length=100)

    def __init__(self, data: QueryDict | None, instance: M) -> None:
        # The form edits a copy, so that after an error the page still shows and links to the stored name.
        super().__init__(data, instance=copy(instance))
        if instance.pk:
            self.start_from(instance)
        self.fields["name"].widget.attrs.update(autofocus=not instance.pk and not data, autocomplete="off")
