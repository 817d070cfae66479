from typing import Any

from django import forms

from autopop.datasets.manage import save_dataset
from autopop.form_parts.base import NamedForm
from autopop.models import Dataset
from autopop.text import personal_data


class DatasetForm(NamedForm[Dataset]):
    masks = forms.MultipleChoiceField(
        choices=personal_data.KINDS.items(), required=False, widget=forms.CheckboxSelectMultiple
    )

    class Meta:
        model = Dataset
        fields = ["name", "mode", "masks"]
        widgets = {"mode": forms.RadioSelect}
        help_texts = {"mode": "A turn is a user's message and its answer. The mode cannot change later."}

    def __init__(self, data: Any, dataset: Dataset) -> None:
        super().__init__(data, dataset)
        if dataset.pk:
            del self.fields["mode"]

    def clean_masks(self) -> list[str]:
        return [kind for kind in personal_data.KINDS if kind in self.cleaned_data["masks"]]

    def store(self) -> Dataset:
        return save_dataset(self.instance)
