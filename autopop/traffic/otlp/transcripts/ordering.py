"""Puts a session's traces in the order of the conversation, whatever their senders' clocks say.

A trace comes after the trace whose turn its history ends with, and the clock decides the rest. Here q0 to q3
are turns, and q1 came from a server whose clock is 45 seconds ahead:

    start   history     turn
      0     none        q0
     20     q0 q1       q2      must follow q1
     30     q0 q1 q2    q3      must follow q2
     55     q0          q1      must follow q0

The result is q0 q1 q2 q3. A trace's rank is its index when the traces are sorted by the clock.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from autopop.traffic.otlp.trace_storage import SessionTrace
from autopop.traffic.otlp.turns.stored_turns import StoredTurn, TurnKey, key_of

_TurnsByKey = dict[TurnKey, list[tuple[int, StoredTurn]]]  # each with its trace's rank


class _Link(NamedTuple):
    rank: int
    predecessor: int
    is_by_question: bool = False  # only the question matched, which is weak evidence


def in_order(traces: Iterable[SessionTrace]) -> list[SessionTrace]:
    by_clock = sorted(traces, key=lambda trace: (trace.summary.start, trace.trace_id))
    turns = [trace.summary.turns for trace in by_clock]
    if len(turns) < 2 or not any(own[0].history_end or own[0].is_resumed for own in turns):
        return by_clock
    predecessors = _predecessors(turns)
    followers = defaultdict(list)
    for rank, predecessor in predecessors.items():
        followers[predecessor].append(rank)
    ready, ordered = [rank for rank in range(len(turns)) if rank not in predecessors], []
    while ready:
        ordered.append(by_clock[rank := heapq.heappop(ready)])
        for follower in followers[rank]:
            heapq.heappush(ready, follower)
    return ordered


def awaited_turns(traces: Sequence[SessionTrace], known: Iterable[TurnKey]) -> list[int]:
    """Digests of the last turns of these traces' histories that no trace has brought, and are not `known`.

    The session keeps them. If such a turn's own trace arrives later, the whole session is stitched again.
    """
    turns = [turn for trace in traces for turn in trace.summary.turns]
    if not any(turn.history_end for turn in turns):
        return []
    brought = {*known, *(key_of(turn.messages) for turn in turns)}
    return [
        turn_digest(key)
        for turn in turns
        for key in takewhile(lambda key: key not in brought, reversed(turn.history_end))
    ]


def turn_digest(key: TurnKey) -> int:
    return key.answer or key.question or 0


def _predecessors(turns: Sequence[list[StoredTurn]]) -> dict[int, int]:
    """For each trace that follows another, that other's rank. There are no cycles."""
    by_key: _TurnsByKey = defaultdict(list)
    for rank, own in enumerate(turns):
        for turn in own:
            for key in _variants(key_of(turn.messages)):
                by_key[key].append((rank, turn))
    links = []
    for rank, (first, *_) in enumerate(turns):
        resumed = _resumed_from(rank, first, by_key) if first.is_resumed else None
        if link := resumed or _after_history(rank, first, by_key):
            links.append(link)
    predecessors: dict[int, int] = {}
    followed = set()
    # A repeated turn can give a false link that closes a cycle. That link is dropped, so the surest go first.
    for link in sorted(links, key=lambda link: (link.is_by_question, link.predecessor > link.rank)):
        ancestor = link.predecessor
        while link.rank in followed and ancestor in predecessors:
            ancestor = predecessors[ancestor]
        if ancestor != link.rank:
            predecessors[link.rank] = link.predecessor
            followed.add(link.predecessor)
    return predecessors


def _variants(key: TurnKey) -> list[TurnKey]:
    """The key, and each half alone. An app may wrap its question in a template, or edit an answer."""
    variants = dict.fromkeys([key, TurnKey(None, key.answer), TurnKey(key.question, None)])
    return [each for each in variants if each != (None, None)]


def _resumed_from(rank: int, turn: StoredTurn, by_key: _TurnsByKey) -> _Link | None:
    """Links the trace to the one that made the tool call which it carries on from."""
    digests = [message.digest for message in turn.messages]
    begun = [
        (len(other.messages), trace)
        for trace, other in by_key.get(TurnKey(key_of(turn.messages).question, None), ())
        if trace != rank
        and (other.history_turns, other.history_end) == (turn.history_turns, turn.history_end)
        and len(other.messages) < len(digests)
        and all(message.digest == digest for message, digest in zip(other.messages, digests, strict=False))
    ]
    if not begun:
        return None
    longest, _ = max(begun)
    return _Link(rank, _nearest(rank, [trace for length, trace in begun if length == longest]))


def _after_history(rank: int, turn: StoredTurn, by_key: _TurnsByKey) -> _Link | None:
    """Links the trace to that of the latest turn in its history that any trace has brought."""
    history = list(enumerate(reversed(turn.history_end), 1))
    variants = [(variant, distance, key) for distance, key in history for variant in _variants(key)]
    for variant, distance, key in sorted(variants, key=lambda each: each[0].answer != each[2].answer):
        candidates = [
            (trace, other.history_turns)
            for trace, other in by_key.get(variant, ())
            if trace < rank or (trace > rank and not _only_repeats(other, key, turn))
        ]
        if candidates:
            exact = [trace for trace, length in candidates if length + distance == turn.history_turns]
            nearest = _nearest(rank, exact or [trace for trace, _ in candidates])
            return _Link(rank, nearest, is_by_question=variant.answer != key.answer)
    return None


def _only_repeats(other: StoredTurn, key: TurnKey, turn: StoredTurn) -> bool:
    """Whether the other turn was itself given this one as history, as happens with a prompt's examples."""
    return key in other.history_end and other.history_turns >= turn.history_turns


def _nearest(rank: int, candidates: list[int]) -> int:
    """The last candidate that the clock puts before this trace, or else the first one after it."""
    return max((each for each in candidates if each < rank), default=min(candidates))
