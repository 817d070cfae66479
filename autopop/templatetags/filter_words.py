from collections import defaultdict
from typing import NamedTuple

from django import template
from django.core.exceptions import ValidationError

from autopop import filters
from autopop.filters.values import ListField, YesOrNoField

register = template.Library()


class Phrase(NamedTuple):
    field: str
    key: str
    operator: str
    values: list[str]


@register.filter
def in_words(query: str) -> list[list[Phrase]]:
    """A filter's groups of conditions."""
    groups = defaultdict(list)
    for condition in sorted(filters.parse(query), key=lambda each: each.group):
        groups[condition.group].append(_phrase(condition))
    return list(groups.values())


def _phrase(condition: filters.Condition) -> Phrase:
    try:
        field = filters.FIELDS[condition.field]
        operator = field.operators[condition.operator]
        label, values = operator.label, [condition.value]
        if operator.takes == "list":
            values = ListField().clean(condition.value)
        elif operator.takes == "boolean":
            label, values = label if YesOrNoField().clean(condition.value) else "is absent", []
    except (KeyError, ValidationError):
        # The page of a rule that fails on its filter must still open.
        return Phrase(condition.name, "", "=", [condition.value])
    return Phrase(field.label, condition.key, label, values)
