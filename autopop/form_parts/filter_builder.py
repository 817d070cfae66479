"""A filter as form controls. `components/filter_builder.html` shows it, inside any form."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple, Self

from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.urls import reverse

from autopop import limits
from autopop.filters import FIELDS, Condition, ConversationFilter, parse, unparse
from autopop.filters.suggestions import Suggestions
from autopop.filters.values import MAX_LENGTH, ListField, YesOrNoField
from autopop.form_parts.lines import as_shown, line_numbers
from autopop.models import Source

ACTION = "f.action"

_INPUTS = {"number": "number", "time": "date", "boolean": "boolean"}
# Browsers empty such an input if its value has any other form.
_FITS = {"number": r"(-?[0-9]+(\.[0-9]+)?)?", "date": r"([0-9]{4}-[0-9]{2}-[0-9]{2})?"}
# The start of a list, up to its last comma that is not in quotes.
_FINISHED_ITEMS = re.compile(r'(?:(?:"[^"]*"|[^",])*, *)*')


class OperatorChoice(NamedTuple):
    name: str
    label: str
    takes: str = ""  # empty if the field has no such operator

    @property
    def is_list(self) -> bool:
        return self.takes == "list"

    @property
    def input(self) -> str:
        return _INPUTS.get(self.takes, "text")

    @property
    def placeholder(self) -> str:
        return "Values, with commas between" if self.is_list else "Value"


def operators_of(field: str) -> list[OperatorChoice]:
    known = FIELDS[field].operators if field in FIELDS else {}
    return [OperatorChoice(name, operator.label, operator.takes) for name, operator in known.items()]


@dataclass
class Line:
    """One condition's controls. A list is typed in one input, as it is written in a filter."""

    number: int
    group: int
    field: str = "tags"
    operator: str = "any"
    key: str = ""
    value: str = ""
    is_present: str = "true"  # takes the place of the value for the operator `exists`
    # The condition that it opened with. Controls cannot hold every spelling, so untouched ones give this.
    original: str = ""
    problem: str = ""
    offered: Iterable[str] = ()

    @classmethod
    def of(cls, condition: Condition, number: int) -> Self:
        line = cls(number, condition.group, condition.field, condition.operator, as_shown(condition.key))
        line.original = unparse([condition])
        if line.choice.input != "boolean":
            line.value = as_shown(condition.value)
            return line
        try:
            line.is_present = str(YesOrNoField().clean(condition.value)).lower()
        except ValidationError:
            line.is_present = as_shown(condition.value)  # It is shown as it was written, beside its problem.
        return line

    @classmethod
    def read(cls, data: QueryDict, number: int) -> Self:
        def control(name: str) -> str:
            return data.get(f"f.{number}.{name}", "")

        group = int(control("group")) if re.fullmatch("[0-9]{1,3}", control("group")) else 0
        names = ("field", "operator", "key", "value", "is_present", "original")
        return cls(number, group, *map(control, names))

    @property
    def condition(self) -> Condition:
        for original in parse(self.original)[:1]:
            if Line.of(original, self.number)._as_typed() == self._as_typed():
                return original
        return self._as_typed()

    def _as_typed(self) -> Condition:
        value = self.is_present if self.choice.input == "boolean" else self.value
        return Condition(self.field, self.operator, value, self.key, self.group)

    @property
    def operators(self) -> list[OperatorChoice]:
        """The field's own, after the chosen one if that is not among them."""
        known = operators_of(self.field)
        return known if self.choice in known else [self.choice, *known]

    @property
    def choice(self) -> OperatorChoice:
        chosen = (each for each in operators_of(self.field) if each.name == self.operator)
        return next(chosen, OperatorChoice(self.operator, self.operator))

    @property
    def input_type(self) -> str:
        wanted = self.choice.input
        return wanted if wanted in _FITS and re.fullmatch(_FITS[wanted], self.value) else "text"

    @property
    def items(self) -> list[str]:
        """The values that a sound list is read as."""
        return ListField().clean(self.value)

    @property
    def completions(self) -> list[str]:
        """What the input offers. For a list, each is the values typed so far and one more."""
        if not self.choice.is_list:
            return list(self.offered)
        finished = _FINISHED_ITEMS.match(self.value)
        start = finished[0] if finished and len(self.value) <= MAX_LENGTH else ""
        return [start + _as_item(value) for value in self.offered]

    @property
    def is_unfinished(self) -> bool:
        return bool(self.problem and self.choice.takes) and not self._as_typed().value


class FilterBuilder:
    fields = FIELDS
    operators_by_field = [(name, operators_of(name)) for name in FIELDS]
    blank_line = Line(0, 0)

    def __init__(self, *, source: Source, mode: str, conditions: Iterable[Condition] = ()) -> None:
        self.source, self.mode = source, mode
        self.lines = [Line.of(condition, number) for number, condition in enumerate(conditions)]
        # Whether the form was sent only to add or remove a condition, and so must not be saved.
        self.has_acted = False
        self.is_being_edited = False

    @classmethod
    def from_data(cls, data: QueryDict, *, source: Source, mode: str) -> Self:
        builder = cls(source=source, mode=mode)
        builder.lines = [Line.read(data, number) for number in line_numbers(data, "f", "field")]
        builder.has_acted = builder.is_being_edited = ACTION in data
        builder._act(*data.get(ACTION, "").partition(":")[::2])
        return builder

    def _act(self, action: str, target: str) -> None:
        groups = {str(line.group): line.group for line in self.lines}
        if action == "remove":
            self.lines = [line for line in self.lines if str(line.number) != target]
        elif action == "add" and len(self.lines) < limits.MAX_FILTER_CONDITIONS:
            group = groups.get(target, next(n for n in count() if str(n) not in groups))
            number = max((line.number for line in self.lines), default=-1) + 1
            self.lines.append(Line(number, group))

    @property
    def conditions(self) -> list[Condition]:
        return [line.condition for line in self.lines]

    @property
    def query(self) -> str:
        """Unfinished conditions are in it too, so that it is refused and does not match too much."""
        return unparse(self.conditions)

    @cached_property
    def problems(self) -> list[str]:
        return ConversationFilter(self.conditions, mode=self.mode).problems()

    @property
    def is_valid(self) -> bool:
        return not any(self.problems)

    @cached_property
    def suggestions(self) -> Suggestions:
        return Suggestions(self.source)

    @cached_property
    def groups(self) -> list[list[Line]]:
        """The lines to show, each with its problem and its suggestions."""
        groups: dict[int, list[Line]] = {}
        for position, line in enumerate(self.lines):
            problem = "".join(self.problems[position : position + 1])
            offered = self.suggestions.values(line.field, line.key)
            groups.setdefault(line.group, []).append(replace(line, problem=problem, offered=offered))
        return list(groups.values())

    @property
    def url(self) -> str:
        return reverse(
            "filter_builder", args=[self.source.team.name, self.source.name], query={"mode": self.mode}
        )


def _as_item(value: str) -> str:
    """The value as a list holds it: in quotes, if it needs them."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow([value])
    return line.getvalue()
