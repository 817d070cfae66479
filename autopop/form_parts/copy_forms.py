"""Forms that send rows to another dataset, which may be new: by copying, sampling or collecting failures."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import QueryDict

from autopop import limits
from autopop.datasets import copies, samples
from autopop.datasets.bulk_edits import RowSelection
from autopop.datasets.copies import CopyCounts
from autopop.datasets.manage import save_dataset
from autopop.datasets.search import RowSearch
from autopop.form_parts.base import SavingForm
from autopop.form_parts.fields import NameField
from autopop.form_parts.row_forms import STEP_SECONDS
from autopop.models import Dataset, EvaluationConfig, SampleJob
from autopop.reviews import regression_sets, scopes


class TargetForm(SavingForm, forms.Form):
    to = forms.ChoiceField(label="Dataset", required=False)
    name = NameField(label="Name of the new dataset", max_length=100, required=False)
    cursor = forms.CharField(required=False)

    def __init__(self, data: QueryDict | None, dataset: Dataset, **options: Any) -> None:
        super().__init__(data, **options)
        others = dataset.team.datasets.filter(mode=dataset.mode).exclude(pk=dataset.pk).order_by("name")
        self.dataset, self.others = dataset, {each.name: each for each in others}
        choices = [("", "A new dataset"), *zip(self.others, self.others, strict=True)]
        gone = {"invalid_choice": "That dataset has been renamed or deleted. Choose another."}
        self.fields["to"] = forms.ChoiceField(
            label="Dataset", required=False, choices=choices, error_messages=gone
        )

    def target(self) -> Dataset:
        """A new one is not saved yet. It masks what the rows' own dataset masks."""
        typed = self.cleaned_data
        like = self.dataset
        if typed["to"]:
            return self.others[typed["to"]]
        if not typed["name"]:
            raise ValidationError({"name": "Name the new dataset, or choose one that exists."})
        return Dataset(team=like.team, name=typed["name"], mode=like.mode, masks=like.masks)


@dataclass(frozen=True)
class CopyProgress:
    to: Dataset
    counts: CopyCounts
    cursor: str | None

    @property
    def carried(self) -> dict[str, Any]:
        """What the next step is sent."""
        return {"to": self.to.name, "cursor": self.cursor, **asdict(self.counts)}


class CopyForm(TargetForm):
    """One step of a copy. The page sends it again until no row is left."""

    last_number = forms.IntegerField(min_value=0, max_value=2**63 - 1)

    def __init__(self, data: QueryDict | None, selection: RowSelection, *, usual: str = "") -> None:
        super().__init__(data, selection.dataset, initial={"to": usual})
        self.selection = selection
        for each in fields(CopyCounts):
            self.fields[each.name] = forms.IntegerField(min_value=0, required=False)

    def store(self) -> CopyProgress:
        typed = self.cleaned_data
        to = self.target()
        if to.pk is None:
            save_dataset(to)
        chosen = replace(self.selection, last_number=typed["last_number"])
        counts, cursor = copies.copy_selection(chosen, to=to, cursor=typed["cursor"], seconds=STEP_SECONDS)
        earlier = CopyCounts(*(typed[each.name] or 0 for each in fields(CopyCounts)))
        return CopyProgress(to, earlier + counts, cursor)


class SampleForm(TargetForm):
    rows = forms.IntegerField(label="Rows to take", min_value=1, max_value=limits.MAX_SAMPLE_ROWS)

    def __init__(self, data: QueryDict | None, dataset: Dataset, search: RowSearch) -> None:
        initial = {"rows": 100, "columns": samples.default_columns(dataset), "name": f"{dataset}-sample"}
        super().__init__(data, dataset, initial=initial)
        self.search = search
        self.fields["columns"] = forms.MultipleChoiceField(
            label="Columns to compare",
            choices=[(name, name) for name in dataset.columns],
            widget=forms.CheckboxSelectMultiple,
            error_messages={"required": "Choose at least one column to compare."},
        )

    @transaction.atomic
    def store(self) -> SampleJob:
        typed = self.cleaned_data
        to = self.target()
        if to.pk is None:
            save_dataset(to)
        return samples.start(self.dataset, self.search, to=to, rows=typed["rows"], columns=typed["columns"])


@dataclass(frozen=True)
class CollectProgress:
    to: Dataset
    cursor: str | None


class CollectForm(TargetForm):
    """Sets up the chain, and tags some of the failures so far. The page sends it again until none is left."""

    def __init__(self, data: QueryDict | None, config: EvaluationConfig) -> None:
        self.config, self.targets = config, regression_sets.targets(config)
        offered = scopes.of_config(config).items()
        self.evaluators = {
            name: each.evaluator.pk for name, each in offered if "passed" in each.scale.aspects
        }
        initial = {"name": f"{config.dataset.name[:91]}-failures", "evaluators": list(self.evaluators)}
        super().__init__(data, config.dataset, initial=initial)
        if self.targets:
            first = self.targets[0]
            ticked = [name for name, pk in self.evaluators.items() if pk in first.evaluator_ids]
            self.initial.update({"to": first.dataset.name, "name": "", "evaluators": ticked})
        elif initial["name"] in self.others:
            self.initial.update({"to": initial["name"], "name": ""})
        self.fields["evaluators"] = forms.MultipleChoiceField(
            label="Collect what these evaluators fail",
            choices=[(name, name) for name in self.evaluators],
            widget=forms.CheckboxSelectMultiple,
            error_messages={"required": "Tick at least one."},
        )

    def store(self) -> CollectProgress:
        typed = self.cleaned_data
        to = self.target()
        ids = [self.evaluators[name] for name in typed["evaluators"]]
        if not typed["cursor"]:
            regression_sets.set_up(self.config, to=to, evaluator_ids=ids)
        cursor = regression_sets.add_existing(
            self.config, to=to, evaluator_ids=ids, cursor=typed["cursor"], seconds=STEP_SECONDS
        )
        return CollectProgress(to, cursor)
