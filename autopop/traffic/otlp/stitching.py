"""Joins a session's traces, oldest first, into one transcript in which resent history counts once.

Turns are compared by question and answer alone, because apps resend tool calls loosely or not at all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from uuid import UUID

from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.prompts import is_answer
from autopop.traffic.otlp.turns import TraceTurn

# In messages, for the quick look at a history's last turn that nearly always settles its place.
LONGEST_TURN = 20


@dataclass(slots=True)
class Turn:
    messages: list[ParsedMessage]
    system: list[ParsedMessage] = field(default_factory=list)
    trace_id: UUID | None = None
    at: datetime | None = None  # for messages that have no time of their own
    is_resent: bool = False  # known only from a later trace's history

    @property
    def has_failed(self) -> bool:
        return self.answer is None and bool(self.messages[-1].error)

    @property
    def question(self) -> int | None:
        digests = [said.digest for said in self.messages if said.role == "user"]
        return digests[-1] if digests else None

    @property
    def answer(self) -> int | None:
        return next((said.digest for said in reversed(self.messages) if is_answer(said)), None)


def stitch(exchanges: Iterable[tuple[UUID, TraceTurn]], *, earlier: Sequence[ParsedMessage]) -> list[Turn]:
    """The turns that follow `earlier`, the messages that came in other ways."""
    turns = _split(earlier)
    fixed = len(turns)
    for trace_id, exchange in exchanges:
        turn = Turn(exchange.messages, exchange.system, trace_id, exchange.messages[0].created_at)
        last = turns[-1] if len(turns) > fixed else None
        if last and turn.question is None:
            last.messages = last.messages + turn.messages
            continue
        place, missing = _align(turns, exchange.history)
        if last and not exchange.history and (exchange.is_resumed or last.has_failed):
            place -= 1
        # Asked at the last turn's place: that turn goes on, is tried again, or gets a new answer.
        if last and not missing and place == len(turns) - 1 and _takes_over(turn, last):
            turn.messages = _carried_on(last, turn) if exchange.is_resumed else turn.messages
            turns.pop()
        turns += [Turn(each.messages, turn.system, trace_id, turn.at, is_resent=True) for each in missing]
        turns.append(turn)
    return turns[fixed:]


def _takes_over(turn: Turn, last: Turn) -> bool:
    if last.answer is not None:
        return turn.question == last.question and not turn.has_failed
    # An unanswered question may come again with another after it.
    return any(said.role == "user" and said.digest == last.question for said in turn.messages)


def _split(messages: Iterable[ParsedMessage]) -> list[Turn]:
    turns: list[Turn] = []
    last_role = ""
    for said in messages:
        if said.role != "system":
            if not turns or (said.role == "user" and last_role != "user"):
                turns.append(Turn([]))
            turns[-1].messages.append(said)
            last_role = said.role
    return turns


def _align(turns: Sequence[Turn], resent: Sequence[ParsedMessage]) -> tuple[int, Sequence[Turn]]:
    """The place among the turns where the history ends, and those of its turns that no trace has brought."""
    if not resent or not turns:
        return len(turns), _split(resent)
    if _both(_split(resent[-LONGEST_TURN:])[-1]) == _both(turns[-1]):
        return len(turns), []
    history = _split(resent)
    # An app may put a template around the newest question, or tidy an answer before it keeps it.
    for key in (_both, lambda turn: turn.answer, lambda turn: turn.question):
        places = {key(turn): place for place, turn in enumerate(turns, start=1)}
        for count in range(len(history), 0, -1):
            wanted = key(history[count - 1])
            if wanted is not None and (place := places.get(wanted)):
                while count < len(history) and place < len(turns) and _is_like(history[count], turns[place]):
                    count, place = count + 1, place + 1
                return place, history[count:]
    # Nothing reads alike, but a history of just as many turns is surely these.
    return len(turns), [] if len(history) == len(turns) else history


def _both(turn: Turn) -> object:
    return turn.question, turn.answer


def _is_like(resent: Turn, turn: Turn) -> bool:
    return resent.question == turn.question or (resent.answer is not None and resent.answer == turn.answer)


def _carried_on(before: Turn, turn: Turn) -> list[ParsedMessage]:
    """A later call of the same turn resends the earlier ones' messages, but not their time or tokens."""
    pairs = zip(before.messages, turn.messages, strict=False)
    kept = [old for old, _ in takewhile(lambda pair: pair[0].digest == pair[1].digest, pairs)]
    return kept + turn.messages[len(kept) :]
