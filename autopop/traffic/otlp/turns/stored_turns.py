"""The stored form of a trace's turns (`Trace.summary`), so that a session is stitched without reading spans.

Fields are stored by position. They can be renamed, but a new one goes last and has a default.
"""

from collections.abc import Container, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from autopop.traffic.messages import ParsedMessage, split_turns
from autopop.traffic.otlp import packing
from autopop.traffic.otlp.turns.prompts import is_answer
from autopop.traffic.otlp.turns.turn_builder import ParsedTrace

KEPT_HISTORY_TURNS = 3

Problem = tuple[str, str]  # its text, and the sender that has it


class TurnKey(NamedTuple):
    """The digests that identify a turn in a resent history. Tool calls are left out, as apps alter them."""

    question: int | None
    answer: int | None


class StoredTurn(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    messages: list[ParsedMessage]
    system: list[ParsedMessage] = []
    history_end: list[TurnKey] = []  # the last turns of the history that the app resent
    history_turns: int = 0  # the number of turns in all of that history
    is_resumed: bool = False
    is_open: bool = False


class StoredSummary(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    start: int
    turns: list[StoredTurn] = []
    user: str = ""
    metadata: dict[str, Any] = {}
    problems: list[Problem] = []  # as counted on the source's page
    waiting_since: datetime | None = None  # when it began to wait for a root span or a session id


def from_trace(trace: ParsedTrace, problems: Iterable[Problem]) -> StoredSummary:
    turns = []
    for turn in trace.turns:
        history = split_turns(turn.history) if turn.history else []
        end = list(map(key_of, history[-KEPT_HISTORY_TURNS:]))
        turns.append(StoredTurn(turn.messages, turn.system, end, len(history), turn.is_resumed, turn.is_open))
    return StoredSummary(trace.start, turns, trace.user, trace.metadata, list(problems))


def encode(summary: StoredSummary, *, in_spans: Container[int]) -> bytes:
    """Long texts whose digests are `in_spans` are left out, because they are stored with the spans."""

    def strip(messages: list[ParsedMessage]) -> list[ParsedMessage]:
        return [
            replace(each, content="") if packing.is_shareable(each) and each.digest in in_spans else each
            for each in messages
        ]

    turns = [
        replace(turn, messages=strip(turn.messages), system=turn.system and strip(turn.system))
        for turn in summary.turns
    ]
    return packing.encode(replace(summary, turns=turns))


decode = packing.decoder(StoredSummary)


def key_of(messages: Sequence[ParsedMessage]) -> TurnKey:
    question = answer = None
    for message in messages:
        if message.role == "user":
            question = message.digest
        elif is_answer(message):
            answer = message.digest
    return TurnKey(question, answer)
