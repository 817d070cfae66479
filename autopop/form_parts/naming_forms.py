"""Forms that give a name to a dataset as it stands, or to a run."""

from django import forms
from django.http import QueryDict

from autopop.analysis import baselines
from autopop.datasets import snapshots
from autopop.form_parts.base import SavingForm
from autopop.form_parts.fields import NameField
from autopop.models import Baseline, Dataset, EvaluationRun, Snapshot


class SnapshotForm(SavingForm, forms.Form):
    name = NameField(max_length=100, widget=forms.TextInput({"autofocus": True, "autocomplete": "off"}))

    def __init__(self, data: QueryDict | None, dataset: Dataset) -> None:
        super().__init__(data)
        self.dataset = dataset

    def store(self) -> Snapshot:
        return snapshots.create(self.dataset, self.cleaned_data["name"])


class BaselineForm(SavingForm, forms.Form):
    name = NameField(max_length=100, initial="main", widget=forms.TextInput({"autofocus": True}))

    def __init__(self, data: QueryDict | None, run: EvaluationRun) -> None:
        super().__init__(data)
        self.run = run

    def store(self) -> Baseline:
        return baselines.save(self.run.dataset, self.cleaned_data["name"], run=self.run)
