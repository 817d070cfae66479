"""What a source's pages say about its spans."""

from datetime import timedelta
from typing import Any

from django import template

from autopop.db import clock
from autopop.models import DiagnosticKind, Source, SourceDiagnostic
from autopop.traffic.otlp.problems import advice_for

register = template.Library()

MOST_NOTES = 50
MOST_WAITING = 1000
# A problem that has not come again for this long is taken to be fixed.
PROBLEM_LIFETIME = timedelta(days=1)


@register.simple_tag
def intake_of(source: Source) -> dict[str, Any] | None:
    notes = list(source.notes.filter(count__gt=0).order_by("kind", "-last_seen_at", "pk")[:MOST_NOTES])
    rootless = source.traces.filter(due_at__isnull=False, has_root=False)
    waiting = len(rootless.values_list("pk")[: MOST_WAITING + 1])
    if not (notes or waiting):
        return None
    problems = _current_problems(source, notes)
    many = f"Over {MOST_WAITING:,}" if waiting > MOST_WAITING else f"{waiting:,}"
    return {
        "problems": [(note, advice_for(note.text, note.sender)) for note in problems],
        "other_notes": [note for note in notes if note not in problems],
        "conventions": sorted(note.text for note in notes if note.kind == DiagnosticKind.CONVENTION),
        "waiting": waiting,
        "waiting_words": f"{many} trace{'' if waiting == 1 else 's'} waiting",
    }


def _current_problems(source: Source, notes: list[SourceDiagnostic]) -> list[SourceDiagnostic]:
    problems = [note for note in notes if note.kind == DiagnosticKind.PROBLEM]
    if source.session_count:
        since = clock.now() - PROBLEM_LIFETIME
        return [note for note in problems if note.last_seen_at > since]
    # What an app sends beside its conversations is a problem only if nothing else explains an empty source.
    return problems or [note for note in notes if note.kind == DiagnosticKind.SKIPPED]
