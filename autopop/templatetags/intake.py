"""What a source's pages say about its spans."""

from datetime import timedelta
from typing import Any

from django import template

from autopop.db import clock
from autopop.models import DiagnosticKind, Source, SourceDiagnostic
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
