"""Works out which of a session's messages to keep, retire and add, so that it matches its traces.

Each trace remembers where its turn begins. So a session is ordered and stitched again only from its first
changed trace, or from its last turn if all the changed traces are new. The result is compared with the stored
messages: with q1 a1 q2 a2 stored and q1 a1 q2 b2 stitched, a2 is retired and b2 is added.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from autopop.traffic import transcript
from autopop.traffic.draft import SessionDraft
from autopop.traffic.messages import ParsedMessage, split_turns
from autopop.traffic.otlp import trace_storage
from autopop.traffic.otlp.trace_storage import DerivedTrace, SessionTrace
from autopop.traffic.otlp.transcripts import stitching
from autopop.traffic.otlp.transcripts.ordering import awaited_turns, in_order, turn_digest
from autopop.traffic.otlp.turns.stored_turns import key_of
from autopop.traffic.otlp.turns.turn_builder import build_turns, to_datetime
from autopop.traffic.records import MessageOutline, MessageRecord
from autopop.traffic.writer import SourceWriter

MAX_AWAITED_TURNS = 30

# A message that a session should have, and its record. Either may still lack its text.
PlannedMessage = tuple[ParsedMessage, MessageRecord]


@dataclass(slots=True)
class ChangePlan:
    positions: dict[SessionTrace, int]  # where each trace's turn begins, in the order of the conversation
    new: list[PlannedMessage]
    awaited_turns: list[int]
    retire_from: int | None = None
    # Stored messages whose details may have changed, by id, each with the record that it should match.
    kept: dict[int, MessageRecord] = field(default_factory=dict)


def plan_new_sessions(changed: Iterable[DerivedTrace]) -> dict[str, ChangePlan]:
    """Plans by session id, made before the lock is taken. Each is used only if its session proves new."""
    by_session = defaultdict(list)
    for trace in changed:
        by_session[trace.session_id].append(trace)
    return {
        session_id: _plan([], session_id, [], list(traces), 0, partial(_load_history, 0))
        for session_id, traces in by_session.items()
        if session_id and not traces[0].summary.turns[0].history_end and not any(trace.pk for trace in traces)
    }


def plan_sessions(
    writer: SourceWriter,
    drafts: Mapping[int, SessionDraft],
    arrivals: Mapping[int, list[DerivedTrace]],
    changed_pks: Collection[int | None],
    *,
    from_start: Collection[int],
) -> dict[int, ChangePlan]:
    """`arrivals` has each session's changed traces. The sessions in `from_start` are stitched whole."""
    first_changes = {
        pk: 0 if pk in from_start else _first_change(draft, arrivals[pk])
        for pk, draft in drafts.items()
        if not draft.is_new
    }
    stored = trace_storage.last_of_sessions(first_changes)
    # For each session, the position to stitch from and the number of turns before it.
    starts = dict.fromkeys(drafts, (0, 0)) | {
        pk: min((trace.position or 0, trace.turns_before) for trace in traces)
        for pk, traces in stored.items()
        if traces and first_changes[pk] != 0
    }
    writer.load_outlines({drafts[pk]: starts[pk][1] - stitching.RECENT_TURNS + 1 for pk in stored})

    plans, to_redo = {}, {}
    load_history = partial(_load_history, writer.source.pk)
    for pk, draft in drafts.items():
        traces = [*(trace for trace in stored.get(pk, ()) if trace.pk not in changed_pks), *arrivals[pk]]
        session_id, awaited = draft.session["external_id"], draft.session["awaited_turns"]
        try:
            plans[pk] = _plan(draft.messages, session_id, awaited, traces, starts[pk][0], load_history)
        except stitching.NeedsWholeSession:
            to_redo[pk] = draft
    if to_redo:
        plans |= plan_sessions(writer, to_redo, arrivals, changed_pks, from_start=to_redo)
    return plans


def _first_change(draft: SessionDraft, arrivals: Sequence[DerivedTrace]) -> int | None:
    """The position from which these traces may change the session, or None if they only add to its end."""
    if awaited := draft.session["awaited_turns"]:
        digests = {turn_digest(key_of(turn.messages)) for trace in arrivals for turn in trace.summary.turns}
        if not digests.isdisjoint(awaited):
            return 0
    return min((trace.position for trace in arrivals if trace.position is not None), default=None)


def _plan(
    stored: Sequence[MessageOutline],
    session_id: str,
    awaited: list[int],
    traces: list[SessionTrace],
    start: int,
    load_history: stitching.HistoryLoader,
) -> ChangePlan:
    """Plan from the position `start`. A message that came from no trace is kept, as is all before it."""
    current = [message for message in stored if not message["retired"]]
    is_whole = start == 0
    if not is_whole and not any(message["position"] == start - 1 for message in current):
        raise stitching.NeedsWholeSession
    traced_from = max((each["position"] + 1 for each in current if each["trace_id"] is None), default=0)
    start = max(start, traced_from)
    earlier = [message for message in current if message["position"] < start]
    ordered = in_order([trace for trace in traces if trace.position is None or trace.position >= start])
    if not is_whole and ordered and _may_belong_earlier(ordered[0], earlier):
        raise stitching.NeedsWholeSession
    earlier_turns = split_turns(map(_as_message, earlier))
    turns, first_turns = stitching.stitch(ordered, earlier_turns, load_history, is_whole=is_whole)
    awaited = [*([] if is_whole else awaited), *awaited_turns(ordered, map(key_of, earlier_turns))]

    # With no session id, each trace is a session. Its history is only context, as earlier traces made rows.
    is_own_session = not start and len(ordered) == 1 and ordered[0].trace_id.hex == session_id
    prompt = transcript.system_prompt([each for each in earlier if each["position"] >= traced_from])
    messages, offsets = _messages(turns, prompt=prompt, is_own_session=is_own_session)
    positions = {trace: start + offsets[turn] for trace, turn in zip(ordered, first_turns, strict=True)}
    plan = ChangePlan(positions, messages, list(dict.fromkeys(awaited))[-MAX_AWAITED_TURNS:])
    if replaceable := current[len(earlier) :]:
        _keep_unchanged(plan, replaceable)
    return plan


def _may_belong_earlier(first: SessionTrace, earlier: Sequence[MessageOutline]) -> bool:
    """Whether the first of the traces being stitched might belong among the earlier, unloaded ones."""
    if first.position != earlier[-1]["position"] + 1:
        return True
    starts = (message["created_at"] for message in reversed(earlier) if message["starts_turn"])
    asked_at = next(starts, None)
    return bool(asked_at and isinstance(first, DerivedTrace) and to_datetime(first.summary.start) <= asked_at)


def _as_message(outline: MessageOutline) -> ParsedMessage:
    """A stand-in for a stored message, with enough of it to work out its turn's key."""
    calls = [{"function": {"name": name}} for name in outline["tools"] or ()]
    return ParsedMessage(outline["role"], tool_calls=calls, digest=outline["digest"], size=outline["size"])


def _messages(
    turns: Sequence[stitching.StitchedTurn], *, prompt: Sequence[MessageOutline], is_own_session: bool
) -> tuple[list[PlannedMessage], list[int]]:
    """The turns' messages, with the system prompt wherever it changes, and the index of each turn's first."""
    planned: list[PlannedMessage] = []
    offsets = []
    prompt_digests, is_context = [message["digest"] for message in prompt], is_own_session
    for turn in turns:
        offsets.append(len(planned))
        is_context = is_context and turn.is_resent
        messages = turn.messages
        if turn.system and (digests := [message.digest for message in turn.system]) != prompt_digests:
            messages, prompt_digests = turn.system + messages, digests
        for message in messages:
            record = message.as_record()
            record["trace_id"], record["created_at"] = turn.trace_id, message.created_at or turn.at
            if is_context:
                record["turn"] = 0
            planned.append((message, record))
        record["is_open"] = turn.is_open
    return planned, offsets


def _keep_unchanged(plan: ChangePlan, current: Sequence[MessageOutline]) -> None:
    """Stored messages stay up to the first that differs in role or text. It and all after it are retired."""
    first_change = min(
        (position for trace, position in plan.positions.items() if isinstance(trace, DerivedTrace)), default=0
    )
    same = 0
    for message, (_, record) in zip(current, plan.new, strict=False):
        if message["digest"] != record["digest"]:
            break
        same += 1
        if message["position"] >= first_change or message["trace_id"] != record["trace_id"]:
            plan.kept[message["id"]] = record
    plan.retire_from = current[same]["position"] if same < len(current) else None
    del plan.new[:same]


def _load_history(source_id: int, trace: SessionTrace, index: int) -> list[ParsedMessage]:
    if isinstance(trace, DerivedTrace):
        turns = trace.parsed.turns
    else:
        assert trace.pk
        turns = build_turns(trace_storage.spans_of(source_id, trace.pk, trace.trace_id)).turns
    # A span may have come since the trace's summary was made.
    return turns[index].history if index < len(turns) else []
