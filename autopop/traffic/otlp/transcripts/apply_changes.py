"""Applies each session's `ChangePlan` through a `SourceWriter`, whose new revision wakes the rules."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from autopop.db import bulk, prepared
from autopop.models import Trace
from autopop.traffic import moves
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.draft import SessionDraft
from autopop.traffic.otlp import packing, trace_storage
from autopop.traffic.otlp.trace_storage import DerivedTrace
from autopop.traffic.otlp.transcripts.plan_changes import ChangePlan, plan_sessions
from autopop.traffic.otlp.transcripts.stitching import RECENT_TURNS
from autopop.traffic.otlp.turns.turn_builder import to_datetime
from autopop.traffic.transcript import TranscriptChange
from autopop.traffic.writer import SourceWriter

_DIGESTS = """
SELECT id, ARRAY(SELECT digest FROM autopop_message WHERE session_id = wanted.id AND turn >= wanted.turn)
FROM unnest(%s::bigint[], %s::int[]) AS wanted (id, turn)
"""


@contextmanager
def updating_sessions(
    writer: SourceWriter, changed: Sequence[DerivedTrace], new_sessions: Mapping[str, ChangePlan]
) -> Iterator[None]:
    """Save the sessions of these traces, and set each trace's session and position.

    The caller saves the traces in the block. Only then can a session that they left empty be deleted.
    """
    old = {trace.old_session_pk for trace in changed if trace.old_session_pk}
    session_ids = dict.fromkeys(trace.session_id for trace in changed if trace.session_id)
    drafts = writer.open_sessions(session_ids, pks=old)
    by_pk = {draft.session["id"]: draft for draft in drafts.values()}
    arrivals: dict[int, list[DerivedTrace]] = {pk: [] for pk in by_pk}
    vacated: dict[int, int | None] = {}  # the sessions that a trace has left, and where it went
    shared: set[int] = set()  # digests of the `Text`s that their stored spans refer to
    for trace in changed:
        if trace.session_id:
            trace.session_pk = pk = drafts[trace.session_id].session["id"]
            arrivals[pk].append(trace)
            if trace.loaded:
                shared |= trace.digests - trace.loaded.in_messages
        if trace.old_session_pk and trace.old_session_pk != trace.session_pk:
            vacated[trace.old_session_pk], trace.position = trace.session_pk, None

    plans = {
        pk: plan
        for pk, draft in by_pk.items()
        if draft.is_new
        and (plan := new_sessions.get(draft.session["external_id"]))
        and len(plan.positions) == len(arrivals[pk])  # None of its traces was dropped as erased.
    }
    unplanned = {pk: draft for pk, draft in by_pk.items() if pk not in plans}
    plans |= plan_sessions(writer, unplanned, arrivals, {trace.pk for trace in changed}, from_start=vacated)
    _fill_in_texts(writer, plans, shared)
    writer.update_details({by_pk[pk]: plan.kept for pk, plan in plans.items() if plan.kept})
    shifted = []
    for pk, plan in plans.items():
        change = TranscriptChange([record for _, record in plan.new], plan.retire_from)
        by_pk[pk].apply(_session_properties(plan, arrivals[pk]), change)
        by_pk[pk].set_bookkeeping(awaited_turns=plan.awaited_turns)
        shifted += _set_positions(by_pk[pk], plan)
    _set_session_texts(by_pk, arrivals)
    emptied = [pk for pk in vacated if not by_pk[pk].session["message_count"]]
    moved_to = {pk: destination for pk, destination in vacated.items() if destination}
    for pk in moved_to.keys() & emptied:
        by_pk[moved_to[pk]].inherit_properties(by_pk[pk])
    writer.save()
    bulk.update(Trace, shifted)
    yield
    moves.follow(writer, by_pk, moved_to=moved_to, emptied=emptied)


def _fill_in_texts(writer: SourceWriter, plans: Mapping[int, ChangePlan], shared: set[int]) -> None:
    """Let new messages share their spans' texts, and look up the texts that stored summaries left out."""
    without_text = []
    for plan in plans.values():
        for message, record in plan.new:
            if message.digest in shared and packing.is_shareable(message):
                record["own_content"] = None
            elif not message.content and packing.is_shareable(message):
                without_text.append(record)
    if without_text:
        digests = {record["digest"] for record in without_text}
        contents = trace_storage.find_texts(writer.source.pk, plans, digests)
        for record in without_text:
            record["own_content"] = contents.get(record["digest"], "")  # It may have been erased.


def _session_properties(plan: ChangePlan, arrivals: Sequence[DerivedTrace]) -> SessionUpdate:
    """If two traces set the user or a metadata key, the later turn wins, whatever the order of arrival."""
    summaries = [trace.summary for trace in plan.positions]
    keys = {key for trace in arrivals for key in trace.summary.metadata}
    has_user = any(trace.summary.user for trace in arrivals)
    metadata = keys and {k: v for each in summaries for k, v in each.metadata.items() if k in keys}
    return SessionUpdate.model_construct(
        id="",
        user=next((each.user for each in reversed(summaries) if each.user), None) if has_user else None,
        tags=[tag for trace in arrivals for tag in trace.parsed.tags],
        metadata=metadata or None,
        started_at=to_datetime(min(each.start for each in summaries)) if summaries else None,
    )


def _set_positions(draft: SessionDraft, plan: ChangePlan) -> list[dict[str, int | None]]:
    """Set where each trace now begins. Returns updates for those that moved without being derived."""
    current = {message["position"]: message for message in draft.messages if not message["retired"]}
    shifted = []
    for trace, position in plan.positions.items():
        place = position, current[position - 1]["turn"] if position else 0
        if not isinstance(trace, DerivedTrace) and place != (trace.position, trace.turns_before):
            shifted.append({"id": trace.pk, "position": place[0], "turns_before": place[1]})
        trace.position, trace.turns_before = place
    return shifted


def _set_session_texts(
    drafts: Mapping[int, SessionDraft], arrivals: Mapping[int, list[DerivedTrace]]
) -> None:
    """Tell each new trace which texts its session's messages hold, so that its spans need not store them."""
    first_turns, held = {}, {}
    for pk, draft in drafts.items():
        held[pk] = digests = {message["digest"] for message in draft.messages}
        history_turns = 0
        for trace in arrivals[pk]:
            if not trace.pk:
                trace.session_texts = digests
                history_turns = max(history_turns, trace.summary.turns[0].history_turns)
        if history_turns > RECENT_TURNS and draft.stored_count:
            first_turns[pk] = draft.session["turn_count"] - len(arrivals[pk]) - history_turns
    if first_turns:
        for pk, stored in prepared.rows(_DIGESTS, bulk.array(first_turns), bulk.array(first_turns.values())):
            held[pk].update(stored)
