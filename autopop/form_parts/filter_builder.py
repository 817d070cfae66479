"""A filter as form controls, one line for each condition. `components/filter_builder.html` shows it.

The condition `tags__any=a,b` is sent as `f.0.field=tags`, `f.0.operator=any` and `f.0.value=a,b`.
"""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, zip_longest
from typing import NamedTuple, Self

from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.urls import reverse

from autopop import limits
from autopop.filters import FIELDS, Condition, ConversationFilter, parse, unparse
from autopop.filters.suggestions import Suggestions
from autopop.filters.topic_names import topic_names
from autopop.filters.values import MAX_LENGTH, ListField, YesOrNoField
from autopop.form_parts.fields import as_shown, line_numbers
from autopop.models import Source

ACTION = "f.action"

_INPUTS = {"number": "number", "time": "date", "boolean": "boolean"}
# Browsers empty a number or date input whose value has another format, so it is shown as a text input.
_INPUT_FORMATS = {"number": r"(-?[0-9]+(\.[0-9]+)?)?", "date": r"([0-9]{4}-[0-9]{2}-[0-9]{2})?"}
# The start of a list, up to its last comma that is not in quotes.
_FINISHED_ITEMS = re.compile(r'(?:(?:"[^"]*"|[^",])*, *)*')


class OperatorChoice(NamedTuple):
    name: str
    label: str
    takes: str = ""  # The type of its value. It is empty if the field has no such operator.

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
class ConditionLine:
    """One condition's controls. A list is typed in one input, as it is written in a filter."""

    number: int
    group: int
    field: str = "tags"
    operator: str = "any"
    key: str = ""
    value: str = ""
    is_present: str = "true"  # The operator `exists` has this control in place of the value.
    # The condition as it was stored. Controls cannot hold every value, so it is used until they change.
    original: str = ""
    problem: str = ""
    offered: Iterable[str] = ()
    # These two are the names that go with the offered and the chosen ids, for a field that takes ids.
    offered_names: Iterable[str] = ()
    chosen_names: Iterable[str] = ()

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
            if ConditionLine.of(original, self.number)._as_typed() == self._as_typed():
                return original
        return self._as_typed()

    def _as_typed(self) -> Condition:
        value = self.is_present if self.choice.input == "boolean" else self.value
        return Condition(self.field, self.operator, value, self.key, self.group)

    @property
    def operators(self) -> list[OperatorChoice]:
        """The field's operators. If the chosen one is not among them, it comes first."""
        known = operators_of(self.field)
        return known if self.choice in known else [self.choice, *known]

    @property
    def choice(self) -> OperatorChoice:
        chosen = (each for each in operators_of(self.field) if each.name == self.operator)
        return next(chosen, OperatorChoice(self.operator, self.operator))

    @property
    def input_type(self) -> str:
        wanted = self.choice.input
        fits = wanted in _INPUT_FORMATS and re.fullmatch(_INPUT_FORMATS[wanted], self.value)
        return wanted if fits else "text"

    @property
    def items(self) -> list[str]:
        """The items of the value, which must be a valid list."""
        return ListField().clean(self.value)

    @property
    def completions(self) -> list[str]:
        """The input's suggestions. For a list, each is the items typed so far and one more."""
        if not self.choice.is_list:
            return list(self.offered)
        finished = _FINISHED_ITEMS.match(self.value)
        start = finished[0] if finished and len(self.value) <= MAX_LENGTH else ""
        return [start + _as_item(value) for value in self.offered]

    @property
    def options(self) -> list[tuple[str, str]]:
        return list(zip_longest(self.completions, self.offered_names, fillvalue=""))

    @property
    def is_unfinished(self) -> bool:
        return bool(self.problem and self.choice.takes) and not self._as_typed().value


class FilterBuilder:
    fields = FIELDS
    operators_by_field = [(name, operators_of(name)) for name in FIELDS]
    blank_line = ConditionLine(0, 0)

    def __init__(self, *, source: Source, mode: str, conditions: Iterable[Condition] = ()) -> None:
        self.source, self.mode = source, mode
        self.lines = [ConditionLine.of(condition, number) for number, condition in enumerate(conditions)]
        # Whether the form was sent only to add or remove a condition, and so must not be saved.
        self.has_acted = False
        self.is_being_edited = False

    @classmethod
    def from_data(cls, data: QueryDict, *, source: Source, mode: str) -> Self:
        builder = cls(source=source, mode=mode)
        builder.lines = [ConditionLine.read(data, number) for number in line_numbers(data, "f", "field")]
        builder.has_acted = builder.is_being_edited = ACTION in data
        builder._apply_action(*data.get(ACTION, "").partition(":")[::2])
        return builder

    def _apply_action(self, action: str, target: str) -> None:
        """Adds or removes a line for a browser without JavaScript."""
        groups = {str(line.group): line.group for line in self.lines}
        if action == "remove":
            self.lines = [line for line in self.lines if str(line.number) != target]
        elif action == "add" and len(self.lines) < limits.MAX_FILTER_CONDITIONS:
            group = groups.get(target, next(n for n in count() if str(n) not in groups))
            number = max((line.number for line in self.lines), default=-1) + 1
            self.lines.append(ConditionLine(number, group))

    @property
    def conditions(self) -> list[Condition]:
        return [line.condition for line in self.lines]

    @property
    def query(self) -> str:
        """Includes unfinished conditions, so that the filter is rejected and does not match too much."""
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
    def groups(self) -> list[list[ConditionLine]]:
        """The lines to show, each with its problem and its suggestions."""
        groups: dict[int, list[ConditionLine]] = {}
        for position, line in enumerate(self.lines):
            problem = "".join(self.problems[position : position + 1])
            offered = self.suggestions.values(line.field, line.key)
            shown = replace(line, problem=problem, offered=offered)
            if line.field == "topic" and line.choice.takes != "boolean":
                shown.offered_names = list(self.suggestions.topics.values())
                is_valid = position < len(self.problems) and not problem and line.value
                shown.chosen_names = topic_names(line.items, team_id=self.source.team_id) if is_valid else ()
            groups.setdefault(line.group, []).append(shown)
        return list(groups.values())

    @property
    def url(self) -> str:
        return reverse(
            "filter_builder", args=[self.source.team.name, self.source.name], query={"mode": self.mode}
        )


def _as_item(value: str) -> str:
    """Quotes the value for a list, if it needs quotes."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow([value])
    return line.getvalue()
