"""Lists what uses each of a dataset's columns, and removes a column so that no rule brings it back."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from django.core.exceptions import ValidationError
from django.db import transaction

from autopop.datasets.bulk_edits import EditProgress, remove_cells
from autopop.models import Dataset, Rule
from autopop.rules import options
from autopop.rules.documents import DEFAULT_MAPPING
from autopop.rules.editing import save_rule
from autopop.runs.inputs import name_in_replay
from autopop.runs.replay.candidate import Candidate
from autopop.text import mapping


@dataclass
class MappedInput:
    config: str
    evaluator: str | None  # It is None if the input is the candidate's.
    input: str
    path: str


@dataclass
class ColumnUses:
    name: str
    rules: list[str]  # The rules that fill the column.
    inputs: list[MappedInput]  # The inputs that read it.
    label_imports: list[str]  # The paths into it from which labels were imported as reviews.


def columns_of(dataset: Dataset) -> dict[str, ColumnUses]:
    """Returns each column with its uses, by name."""
    columns = {name: ColumnUses(name, [], [], []) for name in dataset.columns}
    in_replay = {name_in_replay(name, columns): column for name, column in columns.items()}
    for rule in dataset.rules.order_by("name"):
        for name in _mapping_of(rule).keys() & columns.keys():
            columns[name].rules.append(rule.name)
    for config in dataset.configs.order_by("name").prefetch_related("evaluators__evaluator"):
        for name, path in Candidate(**config.candidate).paths.items() if config.candidate else ():
            for column in _read_by(path, columns):
                column.inputs.append(MappedInput(config.name, None, name, path))
        for use in config.evaluators.all():
            for name, path in use.column_mapping.items():
                for column in _read_by(path, in_replay if config.candidate else columns):
                    column.inputs.append(MappedInput(config.name, use.evaluator.name, name, path))
    for path in sorted(set(dataset.label_imports.values_list("path", flat=True))):
        for column in _read_by(path, columns):
            column.label_imports.append(path)
    return columns


def check_removal(dataset: Dataset, name: str) -> None:
    if dataset.columns == [name]:
        raise ValidationError({"column": "This is the dataset's only column. Delete its rows instead."})
    for rule in dataset.rules.all():
        if list(_mapping_of(rule)) == [name]:
            problem = f"The rule {rule} fills no other column. Give it another, or delete it, first."
            raise ValidationError({"column": problem})
        if name in options.columns_read(rule):
            problem = f"The rule {rule} compares or groups rows by this column. Change that option first."
            raise ValidationError({"column": problem})


def remove_column(
    dataset: Dataset, name: str, *, cursor: str | None = None, seconds: float = inf
) -> EditProgress:
    """The rules that fill the column stop doing so first. Runs keep the versions that they scored."""
    with transaction.atomic():
        rules = list(Rule.objects.locked().filter(dataset=dataset))
        check_removal(dataset, name)
        for rule in rules:
            if name in _mapping_of(rule):
                rule.mapping = {column: path for column, path in _mapping_of(rule).items() if column != name}
                save_rule(rule)
    return remove_cells(dataset, name, cursor=cursor, seconds=seconds)


def _mapping_of(rule: Rule) -> Mapping[str, str]:
    return rule.mapping or DEFAULT_MAPPING[rule.mode]


def _read_by(path: str, columns: Mapping[str, ColumnUses]) -> list[ColumnUses]:
    names = {path} if path in columns else mapping.fields_read(path)
    return [columns[name] for name in names if name in columns]
