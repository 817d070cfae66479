"""Validates a filter's conditions with django-filter, and applies them to sessions or turns."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import django_filters
from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Exists, OuterRef, Q, QuerySet

from autopop import limits
from autopop.filters import sql, values
from autopop.filters.syntax import Condition, parse
from autopop.filters.vocabulary import FIELDS
from autopop.models import Message, Mode, Session


class ConditionFilter(django_filters.Filter):  # type: ignore[misc]
    def __init__(self, condition: Condition, position: int) -> None:
        super().__init__(field_name=condition.name)
        self.condition = condition
        self.position = position

    @property
    def field(self) -> forms.Field:
        condition = self.condition
        field = FIELDS.get(condition.field)
        if self.position >= (limit := limits.MAX_FILTER_CONDITIONS):
            problem = f"A filter takes {limit} conditions (AUTOPOP_MAX_FILTER_CONDITIONS)."
        elif field is None or (condition.key and field.name != "metadata"):
            problem = f"There is no such field. Use one of: {', '.join(FIELDS)}."
        elif field.name == "metadata" and (not condition.key or "\0" in condition.key):
            problem = "Name the metadata key, as in metadata.plan__eq=pro."
        elif condition.operator not in field.operators:
            problem = f"Write {field.name}__ and one of its operators: {', '.join(field.operators)}."
        elif (
            field.choices and condition.operator != "exists" and condition.value.lower() not in field.choices
        ):
            problem = f"Give {' or '.join(field.choices)}."
        elif field.takes_ids and not _holds_ids(condition):
            problem = f"Give the {field.name}'s id, which is a number. Its page shows it."
        else:
            return values.field_for(field.operators[condition.operator])
        return values.AlwaysInvalidField(problem)


def _holds_ids(condition: Condition) -> bool:
    takes = FIELDS[condition.field].operators[condition.operator].takes
    return takes == "boolean" or bool(
        re.fullmatch('[0-9, "]*' if takes == "list" else "[0-9]*", condition.value)
    )


class ConversationFilter(django_filters.FilterSet):  # type: ignore[misc]
    """A filter over sessions or, in message mode, over the messages that start turns.

    Unlike a plain FilterSet it never ignores a condition: `qs` raises ValidationError if one is invalid.
    """

    def __init__(self, conditions: Sequence[Condition], *, mode: str, queryset: QuerySet[Any] | None = None):
        self.mode = mode
        self.conditions = conditions[: limits.MAX_FILTER_CONDITIONS + 1]
        data = {str(position): condition.value for position, condition in enumerate(self.conditions)}
        super().__init__(data, candidates(mode) if queryset is None else queryset)
        self.filters = {str(n): ConditionFilter(condition, n) for n, condition in enumerate(self.conditions)}

    def problems(self) -> list[str]:
        """Return each condition's error message, which is empty if it is valid."""
        return [" ".join(self.errors.get(name, [])) for name in self.filters]

    def tests(self) -> list[Q]:
        """For each condition, the expression that says whether it holds."""
        if not self.is_valid():
            problems = zip(self.conditions, self.problems(), strict=True)
            raise ValidationError({"filter": [f"{c.name}: {problem}" for c, problem in problems if problem]})
        cleaned = self.form.cleaned_data
        return [sql.holds(each.condition, cleaned[name], self.mode) for name, each in self.filters.items()]

    def test(self) -> Q:
        """Return the expression that says whether the whole filter holds."""
        groups: dict[int, Q] = defaultdict(Q)
        for condition, test in zip(self.conditions, self.tests(), strict=True):
            groups[condition.group] &= test
        return reduce(or_, groups.values(), Q())

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(self.test())


def candidates(mode: str) -> QuerySet[Any]:
    """Return what can become a row: sessions with messages, or the first message of each answered turn."""
    if mode == Mode.SESSION:
        return Session.objects.filter(message_count__gt=0)
    current = Message.objects.filter(retired=False)
    answers = current.filter(session=OuterRef("session"), turn=OuterRef("turn"), role="assistant")
    return current.filter(Exists(answers), starts_turn=True)


def matching(query: str, *, mode: str, among: QuerySet[Any]) -> QuerySet[Any]:
    found: QuerySet[Any] = ConversationFilter(parse(query), mode=mode, queryset=among).qs
    return found


def matching_sessions(query: str, *, mode: str, among: QuerySet[Session]) -> QuerySet[Session]:
    """The sessions that match or, in message mode, that have a turn that does."""
    if mode == Mode.SESSION:
        return matching(query, mode=mode, among=among)
    turns = matching(query, mode=mode, among=candidates(mode).filter(session__in=among.values("pk")))
    return among.filter(pk__in=turns.values("session"))


def check(query: str, *, mode: str) -> None:
    """Raise ValidationError if the filter is not valid."""
    ConversationFilter(parse(query), mode=mode).tests()
