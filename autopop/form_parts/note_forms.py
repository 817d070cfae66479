"""The forms that write and edit a note."""

from typing import Any

from django import forms
from django.http import QueryDict

from autopop.form_parts.base import SavingForm
from autopop.models import Note, Row, Session
from autopop.notes import store


class NamesField(forms.CharField):
    def clean(self, value: Any) -> list[str]:
        return [name for name in super().clean(value).split(",") if name.strip()]


class NoteFields(SavingForm, forms.Form):
    text = forms.CharField(
        label="Note", required=False, widget=forms.Textarea({"rows": 6, "autofocus": True})
    )
    failure_modes = NamesField(required=False, help_text="Names, with commas between them.")


class NewNoteForm(NoteFields):
    position = forms.IntegerField(required=False, min_value=0, max_value=2**31 - 1)

    def __init__(self, data: QueryDict, subject: Session | Row) -> None:
        super().__init__(data)
        self.subject = subject

    @property
    def is_blank(self) -> bool:
        return not any(self.data.get(name, "").strip() for name in ("text", "failure_modes"))

    def store(self) -> Note:
        if isinstance(self.subject, Session):
            return store.add_session_note(self.subject, **self.cleaned_data)
        given = self.cleaned_data
        return store.add_row_note(self.subject, text=given["text"], failure_modes=given["failure_modes"])


class EditNoteForm(NoteFields):
    def __init__(self, data: QueryDict | None, note: Note) -> None:
        super().__init__(data, initial={"text": note.text, "failure_modes": ", ".join(note.mode_names)})
        self.note = note

    def store(self) -> Note:
        return store.edit_note(self.note, **self.cleaned_data)
