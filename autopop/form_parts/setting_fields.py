"""The form field for each setting of an evaluator, made from its JSON schema."""

import re
from typing import Any

from django import forms

from autopop.form_parts.fields import CODE, ExactTextField, JsonField, LinesField

LONG = CODE | {"rows": 12}
ONE_LINE_CHARACTERS = 200  # a text that short is a name, such as a model's


def setting_field(schema: dict[str, Any], *, initial: Any, required: bool) -> forms.Field:
    title = schema["title"]
    options: dict[str, Any] = {
        "label": title.capitalize() if title.istitle() else title,
        "help_text": schema.get("description", ""),
        "initial": initial,
        "required": required,
    }
    match schema | schema.get("anyOf", [{}])[0]:
        case {"enum": values}:
            named = {str(value): value for value in values}
            choices = [(text, text.replace("_", " ").capitalize()) for text in named]
            blank = [("", "—")] if is_nullable(schema) else []
            return forms.TypedChoiceField(
                choices=blank + choices, coerce=lambda text: named[str(text)], empty_value=None, **options
            )
        case {"type": "boolean"}:
            options["required"] = False  # or it could not be left unticked
            return forms.BooleanField(**options)
        case {"type": "integer"}:
            return forms.IntegerField(**options)
        case {"type": "number"}:
            return forms.FloatField(**options)
        case {"type": "string", "maxLength": most} if most <= ONE_LINE_CHARACTERS:
            return forms.CharField(widget=forms.TextInput({"class": "font-monospace"}), **options)
        case {"type": "string", **rest} if isinstance(initial, str | None):
            is_long = rest.get("format") == "code"
            lines = LONG if is_long else CODE | {"rows": 1, "class": "font-monospace grows"}
            return ExactTextField(widget=forms.Textarea(lines), **options)
        case {"type": "array", "items": {"type": "string"}} if _fits_lines(initial):
            return LinesField(**options)
    return JsonField(**options)


def is_nullable(schema: dict[str, Any]) -> bool:
    return {"type": "null"} in schema.get("anyOf", [])


def _fits_lines(texts: Any) -> bool:
    return isinstance(texts, list | None) and all(re.fullmatch(r"[^\r\n]+", text) for text in texts or [])
