"""What a source's pages say about its spans, about filters, and about sessions that were picked."""

from collections import defaultdict
from datetime import timedelta
from typing import Any, NamedTuple

from django import template
from django.core.exceptions import ValidationError

from autopop import filters
from autopop.db import clock
from autopop.filters.topic_names import topic_names
from autopop.filters.values import ListField, YesOrNoField
from autopop.models import Backfill, DiagnosticKind, Source, SourceDiagnostic, Team
from autopop.templatetags.ui import counted
from autopop.traffic.otlp.problems import advice_for

register = template.Library()

MAX_DIAGNOSTICS = 50
MAX_WAITING = 1000
# A problem that has not come again for this long is taken to be fixed.
PROBLEM_LIFETIME = timedelta(days=1)


@register.simple_tag
def intake_of(source: Source) -> dict[str, Any] | None:
    seen = source.diagnostics.filter(count__gt=0).order_by("kind", "-last_seen_at", "pk")
    diagnostics = list(seen[:MAX_DIAGNOSTICS])
    rootless = source.traces.filter(due_at__isnull=False, has_root=False)
    waiting = len(rootless.values_list("pk")[: MAX_WAITING + 1])
    if not (diagnostics or waiting):
        return None
    problems = _current_problems(source, diagnostics)
    many = f"Over {MAX_WAITING:,}" if waiting > MAX_WAITING else f"{waiting:,}"
    return {
        "problems": [(each, advice_for(each.text, each.sender)) for each in problems],
        "others": [each for each in diagnostics if each not in problems],
        "conventions": sorted(each.text for each in diagnostics if each.kind == DiagnosticKind.CONVENTION),
        "waiting": waiting,
        "waiting_words": f"{many} trace{'' if waiting == 1 else 's'} waiting",
    }


def _current_problems(source: Source, diagnostics: list[SourceDiagnostic]) -> list[SourceDiagnostic]:
    problems = [each for each in diagnostics if each.kind == DiagnosticKind.PROBLEM]
    if source.session_count:
        since = clock.now() - PROBLEM_LIFETIME
        return [each for each in problems if each.last_seen_at > since]
    # What an app sends beside its conversations is a problem only if nothing else explains an empty source.
    return problems or [each for each in diagnostics if each.kind == DiagnosticKind.SKIPPED]


@register.filter
def pick_summary(pick: Backfill) -> str:
    parts = [f"Added {counted(pick.added, 'row')}"]
    if (known := pick.matched - pick.added - pick.skipped) > 0:
        parts.append(f"{known:,} {'was' if known == 1 else 'were'} already there, or had been deleted")
    if pick.skipped:
        parts.append(f"{pick.skipped:,} could not be read")
    return "; ".join(parts)


class Phrase(NamedTuple):
    field: str
    key: str
    operator: str
    values: list[str]


@register.filter
def filter_in_words(query: str, team: Team) -> list[list[Phrase]]:
    """A filter's conditions as phrases, in a list for each OR group."""
    groups = defaultdict(list)
    for condition in sorted(filters.parse(query), key=lambda each: each.group):
        groups[condition.group].append(_phrase(condition, team))
    return list(groups.values())


def _phrase(condition: filters.Condition, team: Team) -> Phrase:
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
    if field.name == "topic":
        values = topic_names(values, team_id=team.pk)
    return Phrase(field.label, condition.key, label, values)
