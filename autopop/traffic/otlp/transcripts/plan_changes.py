"""Works out which of a session's messages must change for it to match its traces.

Each trace remembers where its turn begins. So a session is stitched again only from its first changed
trace, or from its last turn if all the changed traces are new.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from autopop.traffic import transcript
from autopop.traffic.draft import SessionDraft
from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp import trace_storage
from autopop.traffic.otlp.trace_storage import DerivedTrace, SessionTrace
from autopop.traffic.otlp.transcripts.ordering import awaited_turns, in_order, turn_digest
from autopop.traffic.otlp.transcripts.stitching import (
    RECENT_TURNS,
    HistoryLoader,
    NeedsWholeSession,
    StitchedTurn,
    stitch,
)
from autopop.traffic.otlp.turns.stored_turns import key_of, split_turns
from autopop.traffic.otlp.turns.turn_builder import build_turns, to_datetime
from autopop.traffic.records import MessageOutline, MessageRecord
from autopop.traffic.writer import SourceWriter

MAX_AWAITED_TURNS = 30

# A message that a session should have, and its record. Either may still lack its text.
Planned = tuple[ParsedMessage, MessageRecord]


@dataclass(slots=True)
class ChangePlan:
    positions: dict[SessionTrace, int]  # where each trace's turn begins, in the order of the conversation
    new: list[Planned]
    awaited_turns: list[int]
    retire_from: int | None = None
    # Stored messages whose details may have changed, by id, each with the record that it should match.
    kept: dict[int, MessageRecord] = field(default_factory=dict)


def plan_new_sessions(changed: Iterable[DerivedTrace]) -> dict[str, ChangePlan]:
    """By session id, the plans of sessions that seem to begin with these traces. They need no lock.

    Such a plan holds if its session does turn out to be new.
    """
    by_session = defaultdict(list)
    for trace in changed:
        by_session[trace.session_id].append(trace)
    return {
        session_id: _plan([], session_id, [], list(own), 0, partial(_load_history, 0))
        for session_id, own in by_session.items()
        if session_id and not own[0].summary.turns[0].history_end and not any(trace.pk for trace in own)
    }


def plan_sessions(
    write: SourceWriter,
    drafts: Mapping[int, SessionDraft],
    arrivals: Mapping[int, list[DerivedTrace]],
    *,
    changed_pks: Collection[int | None],
    from_start: Collection[int],
) -> dict[int, ChangePlan]:
    """`arrivals` has each session's changed traces, and `from_start` the sessions to stitch in full."""
    first_changes = {
        pk: 0 if pk in from_start else _first_change(draft, arrivals[pk])
        for pk, draft in drafts.items()
        if not draft.is_new
    }
    stored = trace_storage.last_of_sessions(first_changes)
    starts = dict.fromkeys(drafts, (0, 0)) | {
        pk: min((trace.position or 0, trace.turns_before) for trace in own)
        for pk, own in stored.items()
        if own and first_changes[pk] != 0
    }
    write.load_outlines({drafts[pk]: starts[pk][1] - RECENT_TURNS + 1 for pk in stored})

    plans, unsettled = {}, {}
    load_history = partial(_load_history, write.source.pk)
    for pk, draft in drafts.items():
        own = [*(trace for trace in stored.get(pk, ()) if trace.pk not in changed_pks), *arrivals[pk]]
        session_id, awaited = draft.session["external_id"], draft.session["awaited_turns"]
        try:
            plans[pk] = _plan(draft.messages, session_id, awaited, own, starts[pk][0], load_history)
        except NeedsWholeSession:
            unsettled[pk] = draft
    if unsettled:
        plans |= plan_sessions(write, unsettled, arrivals, changed_pks=changed_pks, from_start=unsettled)
    return plans


def _first_change(draft: SessionDraft, arrivals: Sequence[DerivedTrace]) -> int | None:
    """The position from which these traces may change the session, or none if they only add to its end."""
    if awaited := draft.session["awaited_turns"]:
        marks = {turn_digest(key_of(turn.messages)) for trace in arrivals for turn in trace.summary.turns}
        if not marks.isdisjoint(awaited):
            return 0
    return min((trace.position for trace in arrivals if trace.position is not None), default=None)


def _plan(
    stored: Sequence[MessageOutline],
    session_id: str,
    awaited: list[int],
    own: list[SessionTrace],
    start: int,
    load_history: HistoryLoader,
) -> ChangePlan:
    """What to change from this position on. Messages that came in other ways stay, as do all before them."""
    standing = [message for message in stored if not message["retired"]]
    is_whole = start == 0
    if not is_whole and not any(message["position"] == start - 1 for message in standing):
        raise NeedsWholeSession
    traced_from = max((each["position"] + 1 for each in standing if each["trace_id"] is None), default=0)
    start = max(start, traced_from)
    earlier = [message for message in standing if message["position"] < start]
    ordered = in_order([trace for trace in own if trace.position is None or trace.position >= start])
    if not is_whole and ordered and _may_belong_earlier(ordered[0], earlier):
        raise NeedsWholeSession
    earlier_turns = split_turns(map(_as_message, earlier))
    turns, first_turns = stitch(ordered, earlier=earlier_turns, is_whole=is_whole, load_history=load_history)
    awaited = [*([] if is_whole else awaited), *awaited_turns(ordered, map(key_of, earlier_turns))]

    # With no session id each call is a session, and its history has had rows from the calls before.
    is_alone = not start and len(ordered) == 1 and ordered[0].trace_id.hex == session_id
    prompt = transcript.system_prompt([each for each in earlier if each["position"] >= traced_from])
    messages, offsets = _messages(turns, prompt=prompt, is_alone=is_alone)
    positions = {trace: start + offsets[turn] for trace, turn in zip(ordered, first_turns, strict=True)}
    plan = ChangePlan(positions, messages, list(dict.fromkeys(awaited))[-MAX_AWAITED_TURNS:])
    if replaceable := standing[len(earlier) :]:
        _keep_what_stands(plan, replaceable)
    return plan


def _may_belong_earlier(first: SessionTrace, earlier: Sequence[MessageOutline]) -> bool:
    """Whether the first of a session's last traces might belong among those that were not loaded."""
    if first.position != earlier[-1]["position"] + 1:
        return True
    asked_at = [message["created_at"] for message in earlier if message["starts_turn"]]
    return (
        isinstance(first, DerivedTrace)
        and bool(asked_at)
        and to_datetime(first.summary.start) <= asked_at[-1]
    )


def _as_message(outline: MessageOutline) -> ParsedMessage:
    """Enough of a stored message to tell which turn it is a question or an answer of."""
    calls = [{"function": {"name": name}} for name in outline["tools"] or ()]
    return ParsedMessage(outline["role"], tool_calls=calls, digest=outline["digest"], size=outline["size"])


def _messages(
    turns: Sequence[StitchedTurn], *, prompt: Sequence[MessageOutline], is_alone: bool
) -> tuple[list[Planned], list[int]]:
    """The turns' messages, with the system prompt wherever it changes, and the index of each turn's first."""
    planned: list[Planned] = []
    offsets = []
    in_force, is_context = [message["digest"] for message in prompt], is_alone
    for turn in turns:
        offsets.append(len(planned))
        is_context = is_context and turn.is_resent
        messages = turn.messages
        if turn.system and (digests := [message.digest for message in turn.system]) != in_force:
            messages, in_force = turn.system + messages, digests
        for message in messages:
            record = message.as_record()
            record["trace_id"], record["created_at"] = turn.trace_id, message.created_at or turn.at
            if is_context:
                record["turn"] = 0
            planned.append((message, record))
        record["is_open"] = turn.is_open
    return planned, offsets


def _keep_what_stands(plan: ChangePlan, standing: Sequence[MessageOutline]) -> None:
    """Messages with the same words stay, though their details may change. The rest are retired."""
    first_change = min(
        (position for trace, position in plan.positions.items() if isinstance(trace, DerivedTrace)), default=0
    )
    same = 0
    for message, (_, record) in zip(standing, plan.new, strict=False):
        if message["digest"] != record["digest"]:
            break
        same += 1
        if message["position"] >= first_change or message["trace_id"] != record["trace_id"]:
            plan.kept[message["id"]] = record
    plan.retire_from = standing[same]["position"] if same < len(standing) else None
    del plan.new[:same]


def _load_history(source_id: int, trace: SessionTrace, index: int) -> list[ParsedMessage]:
    if isinstance(trace, DerivedTrace):
        turns = trace.derived.turns
    else:
        assert trace.pk
        turns = build_turns(trace_storage.spans_of(source_id, trace.pk, trace.trace_id)).turns
    # A span may have come since the trace's summary was made.
    return turns[index].history if index < len(turns) else []
