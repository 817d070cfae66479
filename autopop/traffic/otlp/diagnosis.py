"""Finds what is wrong with a trace, so that no input is misread or dropped in silence."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from autopop.traffic.otlp.conventions import problems
from autopop.traffic.otlp.prompts import is_answer
from autopop.traffic.otlp.spans import ParsedSpan, RawSpan
from autopop.traffic.otlp.summaries import Problem
from autopop.traffic.otlp.turns import TraceSummary, TraceTurn

SAMPLED_NAMES, LONGEST_NAME = 12, 80
# An app with no span around its turn makes a trace for each call. The trace that carries on from a tool
# call has this in place of a problem, and is counted against the trace that ended at the call.
CONTINUES_TOOL_CALL = "continues a tool call"

# What a span says of itself, though another span or a log record may have what it lacks.
_CURED_BY_AN_ANSWER = (problems.NO_CONTENT, problems.UNREADABLE_OUTPUT)
_OF_A_MODEL = re.compile(
    r"(?<![a-z])(llm|gen_?ai|prompts?|completions?|tokens|messages)(?![a-z])", re.IGNORECASE
)
_INDEX = re.compile(r"\.\d+(?=\.|$)")


class Diagnosis(NamedTuple):
    conventions: Collection[str]
    problems: dict[Problem, Sequence[str]]  # each with a sample of the attribute names of a span that has it


def describe(span: ParsedSpan, raw: RawSpan) -> None:
    """Keep on a span that may be at fault who sent it, and the names of some of its attributes."""
    if not span.conventions and not span.is_log and _OF_A_MODEL.search(" ".join(raw.attributes)):
        span.problems = [*span.problems, problems.UNKNOWN_CONVENTION]
    is_answered = span.outputs and is_answer(span.outputs[-1])
    if span.problems or not (is_answered or (span.parent_id and span.conventions)):
        names = dict.fromkeys(_INDEX.sub(".N", name[:LONGEST_NAME]) for name in raw.attributes)
        span.attribute_names = sorted(names, key=lambda name: not _OF_A_MODEL.search(name))[:SAMPLED_NAMES]
        span.sender = raw.scope


def diagnose(summary: TraceSummary, spans: Collection[ParsedSpan]) -> Diagnosis:
    conventions: set[str] = set()
    found: dict[Problem, Sequence[str]] = {}
    for span in spans:
        conventions.update(span.conventions)
        for text in span.problems:
            found[text, span.sender] = span.attribute_names
    turns = summary.exchanges
    if found and turns:
        cured = _CURED_BY_AN_ANSWER if all(map(_has_ended, turns)) else ()
        is_model_read = any(span.kind == "model" and span.outputs for span in spans)
        for key in list(found):
            if key[0] in cured or (key[0] == problems.UNKNOWN_CONVENTION and is_model_read):
                del found[key]
    if not turns or not _is_in_order(turns, spans):
        _explain(summary, spans, found)
    if turns and turns[0].is_resumed:
        found[CONTINUES_TOOL_CALL, ""] = ()
    return Diagnosis(conventions, found)


def _has_ended(turn: TraceTurn) -> bool:
    return is_answer(turn.messages[-1]) or bool(turn.messages[-1].error)


def _is_in_order(turns: Sequence[TraceTurn], spans: Collection[ParsedSpan]) -> bool:
    has_question = turns[0].messages[0].role == "user" or any(span.inputs or span.is_turn for span in spans)
    return has_question and all(turn.is_open or _has_ended(turn) for turn in turns)


def _explain(
    summary: TraceSummary, spans: Collection[ParsedSpan], found: dict[Problem, Sequence[str]]
) -> None:
    """Add the problem of a trace with no whole turn, unless one of its spans has named the cause."""
    if any(text in (*_CURED_BY_AN_ANSWER, problems.UNKNOWN_CONVENTION) for text, _ in found):
        return
    span = max(spans, key=lambda span: (bool(span.attribute_names), bool(span.conventions), span.end))
    last_messages = [turn.messages[-1] for turn in summary.exchanges if not _has_ended(turn)]
    if not summary.exchanges:
        problem = problems.NO_CONVERSATION, span.sender
    elif not last_messages:
        problem = problems.NO_QUESTION, span.sender
    elif last_messages[0].tool_calls and span.kind == "model":
        problem = problems.ENDS_AT_TOOL_CALL, ""
    else:
        problem = problems.NO_ANSWER, span.sender
    found[problem] = span.attribute_names
