"""Form fields that Django lacks."""

import json
import re
from decimal import Decimal
from typing import Any

from django import forms

CODE = {"class": "font-monospace", "spellcheck": "false"}


class NameField(forms.CharField):
    def __init__(self, **options: Any) -> None:
        hint = "Letters, digits, hyphens and underscores, for addresses and the API. Spaces become hyphens."
        super().__init__(help_text=hint, **options)

    def to_python(self, value: Any) -> str:
        return "-".join((super().to_python(value) or "").split())


class PercentField(forms.DecimalField):
    """A share from 0 to 1, typed as a percentage."""

    def __init__(self, **options: Any) -> None:
        super().__init__(min_value=0, max_value=100, **options)

    def prepare_value(self, value: Any) -> Any:
        return f"{(Decimal(str(value)) * 100).normalize():f}" if isinstance(value, float) else value

    def clean(self, value: Any) -> Any:
        return float(super().clean(value) / 100)


class ExactTextField(forms.CharField):
    """Spaces at the ends may matter, so they stay."""

    def to_python(self, value: Any) -> str:
        return _with_newlines(str(value or ""))

    def has_changed(self, initial: Any, data: Any) -> bool:
        return self.to_python(initial) != self.to_python(data)


class LinesField(forms.Field):
    widget = forms.Textarea(CODE | {"rows": 4, "placeholder": "One on each line"})

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> list[str]:
        return [line for line in _with_newlines(value or "").split("\n") if line]


class JsonField(forms.JSONField):
    widget = forms.Textarea(CODE | {"rows": 8, "placeholder": "JSON"})
    empty_values = [None, ""]

    def prepare_value(self, value: Any) -> Any:
        if value is None or isinstance(value, forms.fields.InvalidJSONInput):
            return value
        return json.dumps(value, ensure_ascii=False, indent=2)


def _with_newlines(text: str) -> str:
    # Browsers send each line break as CR LF.
    return re.sub(r"\r\n?", "\n", text)
