"""Forms that add, edit and delete rows, remove a column, and filter a run's results.

What is typed into a cell is stored as text, unless the cell's JSON box is ticked.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count, takewhile
from typing import Any, Literal, NamedTuple

import msgspec
from django import forms
from django.core.exceptions import BadRequest, ValidationError
from django.http import QueryDict

from autopop import limits
from autopop.datasets import rows
from autopop.datasets.bulk_edits import EditProgress, RowSelection
from autopop.datasets.imports.csv_files import read_pasted
from autopop.datasets.records import Cells
from autopop.datasets.search import OUTCOMES
from autopop.form_parts.base import SavingForm
from autopop.form_parts.fields import ExactTextField, normalize_newlines
from autopop.maintenance import erasure
from autopop.maintenance.columns import remove_column
from autopop.models import Dataset, Evaluator, Row, RowOrigin, RowVersion
from autopop.runs.result_search import FLAKY, SORTS
from autopop.text import jsontext

STEP_SECONDS = 2  # A change to many rows works for this long in each request.
BulkAction = Literal["edit", "delete", "erase"]


def _as_input(value: Any) -> tuple[str, bool]:
    """Returns the text that a cell's input shows, and whether that text is JSON."""
    if isinstance(value, str):
        return normalize_newlines(value), False
    return msgspec.json.format(jsontext.encode(value)).decode(), True


class CellTextField(ExactTextField):
    def __init__(self, *, lines: int = 2, **options: Any) -> None:
        super().__init__(required=False, strip=False, widget=forms.Textarea({"rows": lines}), **options)


class CellInput(NamedTuple):
    text: forms.BoundField
    is_json: forms.BoundField
    name: forms.BoundField | None


class CellsForm(SavingForm, forms.Form):
    """The base of forms with an input for each cell."""

    def add_cell(self, key: str, label: str, text: str = "", is_json: bool = False) -> CellInput:
        lines = min(max(text.count("\n") + 1, len(text) // 80 + 1, 2), 12)
        self.fields[key] = CellTextField(label=label, initial=text, lines=lines)
        self.fields[f"{key}-json"] = forms.BooleanField(label="JSON", required=False, initial=is_json)
        return CellInput(self[key], self[f"{key}-json"], None)

    def add_named_cell(self, key: str, label: str, *, required: bool) -> CellInput:
        widget = forms.TextInput({"list": "columns", "autocomplete": "off"})
        self.fields[f"{key}-name"] = forms.CharField(label=label, required=required, widget=widget)
        return self.add_cell(key, "Value")._replace(name=self[f"{key}-name"])

    def typed(self, cell: CellInput) -> tuple[str, bool]:
        return self.cleaned_data[cell.text.name], self.cleaned_data[cell.is_json.name]

    def value(self, cell: CellInput) -> Any:
        text, is_json = self.typed(cell)
        try:
            return jsontext.parse(text.encode()) if is_json else text
        except jsontext.JsonError as error:
            raise ValidationError(
                {cell.text.name: f"{error} Mend it, or untick JSON to store text."}
            ) from None


class RowForm(CellsForm):
    """Adds a row or, given the version that the form started from, edits one."""

    def __init__(self, data: QueryDict | None, dataset: Dataset, base: RowVersion | None = None) -> None:
        super().__init__(data)
        self.dataset, self.base, self.seen = dataset, base, base
        self.stored = base.cells if base else {}
        newest = {} if base else dataset.current_rows().values_list("version__cells", flat=True).last() or {}
        self.cells = {}
        # The form carries its columns, because removing one meanwhile would move the others' positions.
        self.columns = list(dict.fromkeys([*self._shown_columns(), *dataset.columns]))
        for position, column in enumerate(self.columns):
            blank = "", isinstance(newest.get(column), dict | list)
            shown = _as_input(self.stored[column]) if column in self.stored else blank
            self.cells[column] = self.add_cell(f"cell-{position}", column, *shown)
        sent = list(takewhile(lambda number: f"new-{number}-name" in self.data, count()))
        self.new_cells = [self.add_named_cell(f"new-{n}", "New column", required=False) for n in sent or [0]]

    def columns_as_json(self) -> str:
        return jsontext.as_text(self.columns)

    def _shown_columns(self) -> list[str]:
        try:
            return msgspec.json.decode(self.data.get("columns", "[]"), type=list[str])[: limits.MAX_COLUMNS]
        except msgspec.DecodeError:
            raise BadRequest("The form does not say which columns it shows. Open it again.") from None

    def changes(self) -> Cells:
        changes = {}
        for column, cell in self.cells.items():
            typed = self.typed(cell)
            if column in self.stored:
                is_touched = cell.text.name in self.data and typed != _as_input(self.stored[column])
            else:
                is_touched = bool(typed[0])
            if is_touched:
                changes[column] = self.value(cell)
        for cell in self.new_cells:
            key = f"{cell.text.name}-name"
            name = self.cleaned_data[key]
            if name in changes or name in self.stored:
                raise ValidationError({key: "The row already has this column. Choose another name."})
            if name:
                changes[name] = self.value(cell)
            elif self.typed(cell)[0]:
                raise ValidationError({key: "Name the column for this value."})
        return changes

    def store(self) -> Row:
        changes = self.changes()
        if self.base is None:
            if not changes:
                raise ValidationError("Fill in at least one cell.")
            added = rows.add_rows(dataset=self.dataset, rows=[(changes, None)], origin=RowOrigin.MANUAL)
            return self.dataset.rows.get(pk=added.row_ids[0])
        try:
            if changes:
                rows.edit_row(self.base.row, changes=changes, seen=self.seen)
        except Row.DoesNotExist:
            raise ValidationError("This row has been deleted since you opened it.") from None
        except rows.EditConflict as conflict:
            self.seen = conflict.version
            problems = [self._describe_conflict(name, conflict.version) for name in conflict.columns]
            raise ValidationError(problems) from None
        return self.base.row

    def _describe_conflict(self, column: str, theirs: RowVersion) -> str:
        now = jsontext.as_text(theirs.cells.get(column, ""))
        shown = now if len(now) <= 500 else f"{now[:500]}…"
        return f"While you were editing, “{column}” was changed to “{shown}”. Save again to replace that."


class PasteForm(CellsForm):
    lines = CellTextField(
        label="Rows",
        lines=14,
        help_text="Copy them from a spreadsheet, with column names in the first line. Cells stay text.",
    )

    def __init__(self, data: QueryDict | None, dataset: Dataset) -> None:
        super().__init__(data)
        self.dataset = dataset

    def clean_lines(self) -> list[dict[str, str]]:
        return read_pasted(self.cleaned_data["lines"])

    def store(self) -> int:
        given = [(cells, None) for cells in self.cleaned_data["lines"]]
        return len(rows.add_rows(dataset=self.dataset, rows=given, origin=RowOrigin.MANUAL).added)


class BulkForm(CellsForm):
    """One step of a change to many rows. The page sends it again until none is left."""

    last_number = forms.IntegerField(min_value=0, max_value=2**63 - 1)
    cursor = forms.CharField(required=False)
    done = forms.IntegerField(min_value=0, required=False)

    def __init__(self, data: QueryDict | None, selection: RowSelection, *, action: BulkAction) -> None:
        super().__init__(data)
        self.selection, self.action = selection, action
        self.new_cell = self.add_named_cell("cell", "Column", required=True) if action == "edit" else None

    def store(self) -> EditProgress:
        typed = self.cleaned_data
        chosen = replace(self.selection, last_number=typed["last_number"])
        step: dict[str, Any] = {"cursor": typed["cursor"], "seconds": STEP_SECONDS}
        if self.new_cell:
            # A column's own name may have spaces at its ends, which the field trims.
            exact = self.data["cell-name"]
            column = exact if exact in chosen.dataset.columns else typed["cell-name"]
            progress = chosen.set_cells({column: self.value(self.new_cell)}, **step)
        elif self.action == "erase":
            progress = chosen.apply(partial(erasure.erase_rows, dataset=chosen.dataset), **step)
        else:
            progress = chosen.delete(**step)
        return EditProgress(progress.changed + (typed["done"] or 0), progress.cursor)


class RemoveColumnForm(SavingForm, forms.Form):
    """One step of the removal. The page sends it again until no row is left."""

    cursor = forms.CharField(required=False)
    done = forms.IntegerField(min_value=0, required=False)

    def __init__(self, data: QueryDict | None, dataset: Dataset, column: str) -> None:
        super().__init__(data)
        self.dataset, self.column = dataset, column

    def store(self) -> EditProgress:
        typed = self.cleaned_data
        step = remove_column(self.dataset, self.column, cursor=typed["cursor"], seconds=STEP_SECONDS)
        return EditProgress(step.changed + (typed["done"] or 0), step.cursor)


class ResultFilterForm(forms.Form):
    outcome = forms.ChoiceField(required=False)
    evaluator = forms.ChoiceField(required=False)
    label = forms.CharField(required=False, strip=False, widget=forms.TextInput({"placeholder": "Any label"}))
    sort = forms.ChoiceField(required=False, choices=[("", "In row order"), *SORTS.items()])

    def __init__(self, data: QueryDict, evaluators: Sequence[Evaluator], *, has_trials: bool = False) -> None:
        super().__init__(data)
        outcomes = [(name, name.capitalize()) for name in (*OUTCOMES, *[FLAKY] * has_trials)]
        self.fields["outcome"] = forms.ChoiceField(required=False, choices=[("", "Any outcome"), *outcomes])
        names = [(evaluator.name, evaluator.name) for evaluator in evaluators]
        self.fields["evaluator"] = forms.ChoiceField(required=False, choices=[("", "Any evaluator"), *names])
