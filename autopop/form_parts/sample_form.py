from typing import cast

from django import forms
from django.db import transaction
from django.http import QueryDict

from autopop import limits
from autopop.datasets import samples
from autopop.datasets.manage import save_dataset
from autopop.datasets.search import RowSearch
from autopop.form_parts.base import SavingForm
from autopop.models import Dataset, SampleJob
from autopop.models.base import validate_name


class SampleForm(SavingForm, forms.Form):
    rows = forms.IntegerField(
        label="Rows to take", initial=100, min_value=1, max_value=limits.MAX_SAMPLE_ROWS
    )
    columns = forms.MultipleChoiceField(
        label="Columns to compare",
        widget=forms.CheckboxSelectMultiple,
        error_messages={"required": "Choose at least one column to compare."},
    )
    to = forms.CharField(
        label="Copy them to",
        max_length=100,
        validators=[validate_name],
        widget=forms.TextInput({"list": "targets", "autocomplete": "off"}),
        help_text="A dataset's name. If it is new, the dataset is made with this one's masks.",
    )

    def __init__(self, data: QueryDict | None, dataset: Dataset, search: RowSearch) -> None:
        initial = {"columns": samples.default_columns(dataset), "to": f"{dataset.name[:93]}-sample"}
        super().__init__(data, initial=initial)
        self.dataset, self.search = dataset, search
        choices = [(name, name) for name in dataset.columns]
        cast(forms.ChoiceField, self.fields["columns"]).choices = choices
        self.targets = dataset.team.datasets.filter(mode=dataset.mode).exclude(pk=dataset.pk).order_by("name")

    @transaction.atomic
    def store(self) -> SampleJob:
        dataset, typed = self.dataset, self.cleaned_data
        to = dataset.team.datasets.filter(name=typed["to"]).first() or save_dataset(
            Dataset(team=dataset.team, name=typed["to"], mode=dataset.mode, masks=dataset.masks)
        )
        return samples.start(dataset, self.search, to=to, rows=typed["rows"], columns=typed["columns"])
