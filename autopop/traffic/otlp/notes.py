"""What a source's page says about its spans: their conventions, and whatever could not be read."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from autopop import bulk
from autopop.models import NoteKind, SourceNote
from autopop.traffic.otlp.conventions import problems
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.summaries import StoredSummary
from autopop.traffic.otlp.traces import DerivedTrace
from autopop.traffic.store import Write


class Note(NamedTuple):
    kind: str
    text: str
    sender: str = ""


def update(
    write: Write, traces: Iterable[tuple[DerivedTrace, Collection[ParsedSpan], StoredSummary | None]]
) -> None:
    counts: Counter[Note] = Counter()
    for trace, spans, before in traces:
        excused = problems.NO_CONTENT if trace.summary.turns else ""
        trace.summary.problems = sorted({(t, "") for span in spans for t in span.problems if t != excused})
        for text in {text for span in spans for text in span.conventions}:
            counts[Note(NoteKind.CONVENTION.value, text)] += before is None
        counts.update(Note("problem", *each) for each in trace.summary.problems)
        counts.subtract(Note("problem", *each) for each in (before.problems if before else ()))
    _add(write.source.pk, counts, now=write.now)


def note_refusal(source_id: int, error: Exception) -> None:
    pass


def _add(source_id: int, counts: Counter[Note], *, now: datetime) -> None:
    notes = [
        {"source_id": source_id, **note._asdict(), "count": count, "last_seen_at": now}
        for note, count in sorted(counts.items())
    ]
    bulk.add(SourceNote, notes, key=["source_id", "kind", "text", "sender"], replacing=["last_seen_at"])
    if any(count <= 0 for note, count in counts.items() if note.kind == "problem"):
        SourceNote.objects.filter(source=source_id, kind="problem", count__lte=0).delete()
