"""What a source's pages say about its spans."""

from typing import Any

from django import template

from autopop.models import NoteKind, Source
from autopop.traffic.otlp.advice import advice_for

register = template.Library()

MOST_NOTES = 50
MOST_WAITING = 1000


@register.simple_tag
def intake_of(source: Source) -> dict[str, Any] | None:
    notes = list(source.notes.filter(count__gt=0).order_by("kind", "-count", "pk")[:MOST_NOTES])
    waiting = len(
        source.traces.filter(due_at__isnull=False, has_root=False).values_list("pk")[: MOST_WAITING + 1]
    )
    if not (notes or waiting):
        return None
    # What an app sends beside its conversations is a problem only while none has come.
    at_fault = [NoteKind.PROBLEM] if source.session_count else [NoteKind.PROBLEM, NoteKind.SKIPPED]
    problems = [note for note in notes if note.kind in at_fault]
    many = f"Over {MOST_WAITING:,}" if waiting > MOST_WAITING else f"{waiting:,}"
    return {
        "notes": [(note, note in problems, advice_for(note.text, note.sender)) for note in notes],
        "conventions": [note for note in notes if note.kind == NoteKind.CONVENTION],
        "problems": problems,
        "waiting": waiting,
        "waiting_words": f"{many} trace{'' if waiting == 1 else 's'} waiting",
    }
