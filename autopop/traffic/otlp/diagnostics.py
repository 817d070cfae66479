"""Finds what is wrong with a trace, and counts each source's conventions and problems for its page.

    agent   asked "Where is my parcel?"   no output
      model   asked the same              no output

gives the problem NO_OUTPUT, with the sender and the attribute names of the model's span. A `SourceDiagnostic`
counts such traces. A trace is diagnosed each time that it is derived, so a late answer lowers the count.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from django.db import IntegrityError, transaction
from django.db.models import F

from autopop.db import bulk, clock
from autopop.models import DiagnosticKind, SourceDiagnostic
from autopop.traffic.otlp import problems
from autopop.traffic.otlp.spans import ParsedSpan, RawSpan
from autopop.traffic.otlp.turns.prompts import is_answer
from autopop.traffic.otlp.turns.stored_turns import Problem
from autopop.traffic.otlp.turns.turn_builder import ParsedTrace, TraceTurn

MAX_SAMPLED_NAMES, MAX_NAME_LENGTH = 12, 80
_KEY = ["source_id", "kind", "text", "sender"]
# An app with no span around its turn makes a trace for each model call, so one that ends at a tool call is
# normal. The trace that continues it gets this marker, which cancels one count of ENDS_AT_TOOL_CALL.
CONTINUES_TOOL_CALL = "continues a tool call"

# These are problems of a single span. They are dropped if another span or a log record has the missing text.
_MISSING_TEXT = (problems.NO_CONTENT, problems.UNREADABLE_OUTPUT)
_MODEL_WORD = re.compile(
    r"(?<![a-z])(llm|gen_?ai|model|prompt|completion|token|message|question|answer|reply)s?(?![a-z])"
)
_CAMEL_CASE_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")
_INDEX = re.compile(r"\.\d+(?=\.|$)")
# A name with other characters, such as spaces or an @, may have been made from someone's words.
_PLAIN_NAME = re.compile(r"[\w.:/-]+", re.ASCII)


class Diagnosis(NamedTuple):
    conventions: Collection[str]
    problems: dict[Problem, Sequence[str]]  # each with a sample of the attribute names of a span that has it


def sample_attributes(span: ParsedSpan, raw: RawSpan) -> None:
    """If the span may turn out to be at fault, record its sender and some of its attributes' names."""
    if not span.conventions and not span.is_log and _looks_like_model_call(raw.attributes):
        span.problems = [*span.problems, problems.UNKNOWN_CONVENTION]
    if span.problems or _may_be_at_fault(span):
        names = dict.fromkeys(_INDEX.sub(".N", name[:MAX_NAME_LENGTH]) for name in raw.attributes)
        ranked = sorted(filter(_PLAIN_NAME.fullmatch, names), key=lambda name: not _model_words(name))
        span.attribute_names, span.sender = ranked[:MAX_SAMPLED_NAMES], raw.scope


def diagnose(trace: ParsedTrace, spans: Collection[ParsedSpan]) -> Diagnosis:
    turns = trace.turns
    conventions: set[str] = set()
    found: dict[Problem, Sequence[str]] = {}
    for span in spans:
        conventions.update(span.conventions)
        for text in span.problems:
            found[text, span.sender] = span.attribute_names
    if found:
        # The rest of the trace may make up for the problem of a single span.
        resolved = list(_MISSING_TEXT) if turns and all(map(_is_finished, turns)) else []
        if any(span.kind == "model" for span in spans):
            resolved.append(problems.UNKNOWN_CONVENTION)
        found = {problem: names for problem, names in found.items() if problem[0] not in resolved}
    has_cause = found and any(text in (*_MISSING_TEXT, problems.UNKNOWN_CONVENTION) for text, _ in found)
    if not has_cause and (missing := _what_is_missing(turns, spans)):
        suspect = max(spans, key=_fault_rank)
        # This count has no sender, because a trace from another library may be the one that cancels it.
        sender = "" if missing == problems.ENDS_AT_TOOL_CALL else suspect.sender
        found[missing, sender] = suspect.attribute_names
    if turns and _continues_tool_call(turns[0], spans):
        found[CONTINUES_TOOL_CALL, ""] = ()
    return Diagnosis(conventions, found)


@lru_cache(maxsize=4096)
def _model_words(name: str) -> list[str]:
    return _MODEL_WORD.findall(_CAMEL_CASE_BREAK.sub(".", name).lower())


def _looks_like_model_call(names: Iterable[str]) -> bool:
    """Most of the words prove nothing alone: a queue has messages, and a rate limiter has tokens."""
    words = {word for name in names for word in _model_words(name[:MAX_NAME_LENGTH])}
    return "llm" in words or len(words) > 1


def _may_be_at_fault(span: ParsedSpan) -> bool:
    if span.kind == "model" and not (span.inputs and span.outputs):
        return True
    if span.parent_id and span.conventions:
        return False  # An agent has many inner steps, so only its root is sampled.
    return not (span.outputs and span.outputs[-1].content and not span.outputs[-1].tool_calls)


def _fault_rank(span: ParsedSpan) -> tuple[bool, bool, bool, int]:
    return bool(span.attribute_names), span.kind == "model", bool(span.conventions), span.end


def _is_finished(turn: TraceTurn) -> bool:
    return is_answer(turn.messages[-1]) or bool(turn.messages[-1].error)


def _what_is_missing(turns: Sequence[TraceTurn], spans: Collection[ParsedSpan]) -> str | None:
    if not turns:
        return problems.NO_CONVERSATION
    for turn in turns:
        if not (turn.is_open or _is_finished(turn)):
            return _why_unanswered(turn, spans)
    if turns[0].messages[0].role == "user":
        return None
    # A bot may speak first, from its instructions alone.
    is_prompted = any(span.is_turn or (span.inputs and span.kind != "tool") for span in spans)
    return None if is_prompted else problems.NO_QUESTION


def _why_unanswered(turn: TraceTurn, spans: Collection[ParsedSpan]) -> str:
    calls = [span for span in spans if span.kind == "model"]
    if calls and not any(span.outputs for span in calls):
        return problems.NO_OUTPUT
    last = turn.messages[-1]
    return problems.ENDS_AT_TOOL_CALL if last.tool_calls or last.role == "tool" else problems.NO_ANSWER


def _continues_tool_call(turn: TraceTurn, spans: Collection[ParsedSpan]) -> bool:
    """Whether the trace's first model call was already given a tool's result."""
    if turn.is_resumed or len(spans) == 1:
        return turn.is_resumed
    calls = (span for span in spans if span.kind == "model" and span.inputs and not span.is_log)
    first = min(calls, key=lambda span: (span.start, len(span.inputs)), default=None)
    return first is not None and first.inputs[-1].role == "tool"


class DiagnosticCounts:
    """Collects the changes that one transaction makes to a source's diagnostics."""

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
                same = SourceDiagnostic.objects.filter(source=source_id, kind=kind, text=text, sender=sender)
                if not same.update(count=F("count") + count):
                    seen.append((kind, text, sender, count, ()))
        columns = [*_KEY, "count", "attribute_names", "last_seen_at"]
        records = [dict(zip(columns, (source_id, *each, now), strict=True)) for each in sorted(seen)]
        bulk.add(SourceDiagnostic, records, key=_KEY, replacing=["attribute_names", "last_seen_at"])


def record_problem(source_id: int, text: str) -> None:
    """Count a problem that belongs to no stored trace. The text must hold nothing that was sent."""
    counts = DiagnosticCounts()
    counts.add(Diagnosis((), {(text, ""): ()}), is_new=True)
    with suppress(IntegrityError), transaction.atomic():  # The source may have just been deleted.
        counts.save(source_id, now=clock.now())
