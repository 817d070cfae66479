"""What a source's page says about its spans: their conventions, and whatever could not be read.

Each note counts traces. When a late span cures a trace's problem, such as a missing answer, the trace is
taken off the count again.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import F

from autopop import bulk
from autopop.models import NoteKind, SourceNote
from autopop.traffic.otlp.conventions import problems
from autopop.traffic.otlp.prompts import is_answer
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.summaries import Problem
from autopop.traffic.otlp.turns import TraceSummary

_CONVENTION, _PROBLEM = NoteKind.CONVENTION.value, NoteKind.PROBLEM.value
# What a span says of itself, though the rest of its trace may make up for it.
_CURED_BY_AN_ANSWER = (problems.NO_CONTENT, problems.UNREADABLE_OUTPUT, problems.UNKNOWN_CONVENTION)


class Findings(NamedTuple):
    conventions: Collection[str]
    problems: dict[Problem, Sequence[str]]  # each with a sample of the attribute names of a span that has it


def find(summary: TraceSummary, spans: Collection[ParsedSpan]) -> Findings:
    conventions: set[str] = set()
    found: dict[Problem, Sequence[str]] = {}
    for span in spans:
        conventions.update(span.conventions)
        for text in span.problems:
            found[text, span.sender] = span.attribute_names
    if not found and len(summary.exchanges) == 1 and is_answer(summary.exchanges[0].messages[-1]):
        return Findings(conventions, found)
    last_messages = [turn.messages[-1] for turn in summary.exchanges]
    if last_messages and all(is_answer(message) or message.error for message in last_messages):
        # Another instrumentor's span of the same call, or a log record, had what one span lacked.
        return Findings(conventions, {key: found[key] for key in found if key[0] not in _CURED_BY_AN_ANSWER})
    if not any(text in _CURED_BY_AN_ANSWER for text, _ in found):
        # The last model call, or else the last span of any kind, shows best who sent the trace.
        span = max(spans, key=lambda span: (span.kind == "model", bool(span.conventions), span.end))
        if not last_messages:
            found[problems.NO_CONVERSATION, span.sender] = span.attribute_names
        elif summary.has_root and not all(map(_awaits_tools, last_messages)):
            found[problems.NO_ANSWER, span.sender] = span.attribute_names
    return Findings(conventions, found)


def _awaits_tools(message):
    return False


class Counts:
    """The changes that one write makes to a source's notes."""

    def __init__(self) -> None:
        self._conventions: dict[str, int] = {}
        self._problems: Counter[Problem] = Counter()
        self._samples: dict[Problem, Sequence[str]] = {}

    def add(self, findings: Findings, *, is_first: bool) -> None:
        for title in findings.conventions:
            self._conventions[title] = self._conventions.get(title, 0) + is_first
        if findings.problems:
            self._problems.update(findings.problems.keys())
            self._samples.update(findings.problems)

    def withdraw(self, counted: Iterable[Problem]) -> None:
        self._problems.subtract(counted)

    def save(self, source_id: int, *, now: datetime) -> None:
        seen = [(_CONVENTION, title, "", count, ()) for title, count in self._conventions.items()]
        seen += [(_PROBLEM, *key, self._problems[key], names) for key, names in self._samples.items()]
        columns = ("kind", "text", "sender", "count", "attribute_names")
        records = [
            {"source_id": source_id, "last_seen_at": now, **dict(zip(columns, each, strict=True))}
            for each in sorted(seen)
        ]
        key = ["source_id", "kind", "text", "sender"]
        bulk.add(SourceNote, records, key=key, replacing=["last_seen_at", "attribute_names"])
        if cured := [problem for problem in self._problems if problem not in self._samples]:
            notes = SourceNote.objects.filter(source=source_id, kind=_PROBLEM)
            for text, sender in cured:
                notes.filter(text=text, sender=sender).update(count=F("count") + self._problems[text, sender])
            notes.filter(count__lte=0).delete()


def note_refusal(source_id: int, error: Exception) -> None:
    pass
