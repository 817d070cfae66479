"""Forms turn what was typed into values. The functions that they call to save hold the validation."""

from copy import copy
from typing import Any, TypeVar

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Model

from autopop.models import Source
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
            self.show_refusals(error)
            return None

    def show_refusals(self, error: ValidationError) -> None:
        for name, problems in error.update_error_dict({}).items():
            for problem in ValidationError(problems).messages:
                self.show_refusal(name, problem)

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
        fields = ["name", "retention_days"]

    def __init__(self, data: Any, source: Source) -> None:
        super().__init__(data, source)
        if not source.pk:
            del self.fields["retention_days"]

    def store(self) -> Source:
        return save_source(self.instance)
