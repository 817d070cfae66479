"""A filter as form controls. `components/filter_builder.html` shows it, inside any form."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Self

from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.urls import reverse

from autopop import limits
from autopop.filters import FIELDS, Condition, ConversationFilter, parse, unparse
from autopop.filters.values import ListField, YesOrNoField
from autopop.form_parts.lines import as_shown, line_numbers
from autopop.models import Source
from autopop.rules.suggestions import Suggestions

ACTION = "f.action"

_INPUTS = {"number": "number", "time": "date", "boolean": "boolean"}
# Browsers empty such an input if its value has any other form.
_FITS = {"number": r"(-?[0-9]+(\.[0-9]+)?)?", "date": r"([0-9]{4}-[0-9]{2}-[0-9]{2})?"}


@dataclass
class Line:
    """One condition's controls."""

    number: int
    group: int
    field: str
    operator: str
    key: str
    values: list[str]
    # The condition that it opened with. Controls cannot hold every spelling, so untouched ones give this.
    original: str = ""
    problem: str = ""
    offered: Iterable[str] = ()

    @classmethod
    def of(cls, condition: Condition, number: int) -> Self:
        key, values = as_shown(condition.key), [as_shown(condition.value)]
        line = cls(number, condition.group, condition.field, condition.operator, key, values)
        line.original = unparse([condition])
        try:
            if line.is_list:
                line.values = [as_shown(item) for item in ListField().clean(condition.value)]
            elif line.input == "boolean":
                line.values = [str(YesOrNoField().clean(condition.value)).lower()]
        except ValidationError:
            pass  # It is shown as it was written, beside its problem.
        return line

    @classmethod
    def read(cls, data: QueryDict, number: int) -> Self:
        def control(name: str) -> str:
            return data.get(f"f.{number}.{name}", "")

        group = int(control("group")) if re.fullmatch("[0-9]{1,3}", control("group")) else 0
        values = data.getlist(f"f.{number}.value") or [""]
        line = cls(number, group, control("field"), control("operator"), control("key"), values)
        line.original = control("original")
        if control("shown"):
            line._follow_choices(*control("shown").rpartition(":")[::2])
        return line

    def _follow_choices(self, field_before: str, input_before: str) -> None:
        """Fit the later controls to a field or operator that has just been chosen."""
        if self.field != field_before and self.field in FIELDS:
            self.key = ""
            if self.operator not in self.operators or self.operator == _first_operator(field_before):
                self.operator = _first_operator(self.field)
        if self.input != input_before:
            self.values = ["true" if self.input == "boolean" else ""]

    @property
    def condition(self) -> Condition:
        for original in parse(self.original)[:1]:
            if Line.of(original, self.number)._as_typed() == self._as_typed():
                return original
        return self._as_typed()

    def _as_typed(self) -> Condition:
        value = _listed(self.values) if self.is_list else self.values[0]
        return Condition(self.field, self.operator, value, self.key, self.group)

    @property
    def operators(self) -> dict[str, str]:
        known = FIELDS[self.field].operators if self.field in FIELDS else {}
        return {name: operator.label for name, operator in known.items()}

    @property
    def _takes(self) -> str:
        return FIELDS[self.field].operators[self.operator].takes if self.operator in self.operators else ""

    @property
    def is_list(self) -> bool:
        return self._takes == "list"

    @property
    def input(self) -> str:
        return _INPUTS.get(self._takes, "text")

    @property
    def input_type(self) -> str:
        return self.input if re.fullmatch(_FITS.get(self.input, ""), self.values[0]) else "text"

    @property
    def slots(self) -> list[str]:
        """An input's text for each value. A list ends in an empty one, for its next value."""
        if not self.is_list:
            return self.values[:1]
        filled = max((n for n, value in enumerate(self.values, 1) if value), default=0)
        return [*self.values[:filled], ""]

    @property
    def is_unfinished(self) -> bool:
        return bool(self.problem) and self.operator in self.operators and not any(self.values)


class FilterBuilder:
    fields = FIELDS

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
        elif action == "add" and self.has_room:
            group = groups.get(target, next(n for n in count() if str(n) not in groups))
            number = max((line.number for line in self.lines), default=-1) + 1
            self.lines.append(Line(number, group, "tags", _first_operator("tags"), "", [""]))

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

    @property
    def has_room(self) -> bool:
        return len(self.lines) < limits.MAX_FILTER_CONDITIONS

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


def _first_operator(field: str) -> str:
    return next(iter(FIELDS[field].operators)) if field in FIELDS else ""


def _listed(values: list[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(filter(None, map(str.strip, values)))
    return line.getvalue()
