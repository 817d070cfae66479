"""Counts a source's conventions and problems, for its page.

A note counts traces. When a late span cures a trace's problem, the trace is taken off the count again.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from django.db import IntegrityError, transaction
from django.db.models import F

from autopop.db import bulk, clock
from autopop.models import DiagnosticKind, SourceDiagnostic
from autopop.traffic.otlp.conventions import problems
from autopop.traffic.otlp.diagnosis import CONTINUES_TOOL_CALL, Diagnosis
from autopop.traffic.otlp.summaries import Problem

_KEY = ["source_id", "kind", "text", "sender"]


class Counts:
    """The changes that one write makes to a source's notes."""

    def __init__(self) -> None:
        self._conventions: dict[str, int] = {}
        self._problems: Counter[Problem] = Counter()
        self._samples: dict[Problem, Sequence[str]] = {}

    def add(self, diagnosis: Diagnosis, *, is_new: bool) -> None:
        for title in diagnosis.conventions:
            self._conventions[title] = self._conventions.get(title, 0) + is_new
        if diagnosis.problems:
            self._problems.update(diagnosis.problems.keys())
            self._samples.update(diagnosis.problems)

    def withdraw(self, counted: Iterable[Problem]) -> None:
        self._problems.subtract(counted)

    def save(self, source_id: int, *, now: datetime) -> None:
        if continued := self._problems.pop((CONTINUES_TOOL_CALL, ""), 0):
            self._problems[problems.ENDS_AT_TOOL_CALL, ""] -= continued
        seen: list[tuple[str, str, str, int, Sequence[str]]] = [
            (DiagnosticKind.CONVENTION, title, "", count, ()) for title, count in self._conventions.items()
        ]
        for (text, sender), count in self._problems.items():
            kind = DiagnosticKind.SKIPPED if text in problems.HARMLESS else DiagnosticKind.PROBLEM
            if (text, sender) in self._samples:
                seen.append((kind, text, sender, count, self._samples[text, sender]))
            elif count:
                note = SourceDiagnostic.objects.filter(source=source_id, kind=kind, text=text, sender=sender)
                if not note.update(count=F("count") + count):
                    seen.append((kind, text, sender, count, ()))
        columns = [*_KEY, "count", "attribute_names", "last_seen_at"]
        records = [dict(zip(columns, (source_id, *note, now), strict=True)) for note in sorted(seen)]
        bulk.add(SourceDiagnostic, records, key=_KEY, replacing=["attribute_names", "last_seen_at"])


def note_problem(source_id: int, text: str) -> None:
    """For what never became a trace. The text must hold nothing of what was sent."""
    counts = Counts()
    counts.add(Diagnosis((), {(text, ""): ()}), is_new=True)
    with suppress(IntegrityError), transaction.atomic():  # The source may have just been deleted.
        counts.save(source_id, now=clock.now())
