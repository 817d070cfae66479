"""Writes what traces say into their sessions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from autopop.db import bulk, prepared
from autopop.db.bulk import Record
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
def rewriting(
    write: SourceWriter, changed: Sequence[DerivedTrace], new_sessions: Mapping[str, ChangePlan]
) -> Iterator[None]:
    """Gives each trace its place. The block saves the traces, and then any emptied session is deleted."""
    old = {trace.old_session_pk for trace in changed if trace.old_session_pk}
    drafts = write.open_sessions(
        dict.fromkeys(trace.session_id for trace in changed if trace.session_id), pks=old
    )
    by_pk = {draft.session["id"]: draft for draft in drafts.values()}
    arrivals: dict[int, list[DerivedTrace]] = {pk: [] for pk in by_pk}
    left: dict[int, int | None] = {}  # the sessions that a trace has left, and where it went
    shared: set[int] = set()
    for trace in changed:
        if trace.session_id:
            trace.session_pk = pk = drafts[trace.session_id].session["id"]
            arrivals[pk].append(trace)
            shared |= trace.shared_texts
        if trace.old_session_pk and trace.old_session_pk != trace.session_pk:
            left[trace.old_session_pk], trace.position = trace.session_pk, None

    plans = {
        pk: plan
        for pk, draft in by_pk.items()
        if draft.is_new
        and (plan := new_sessions.get(draft.session["external_id"]))
        and len(plan.positions) == len(arrivals[pk])  # none was erased
    }
    unplanned = {pk: draft for pk, draft in by_pk.items() if pk not in plans}
    plans |= plan_sessions(
        write, unplanned, arrivals, changed_pks={trace.pk for trace in changed}, from_start=left
    )
    _fill_in_texts(write, plans, shared)
    write.update_details({by_pk[pk]: plan.kept for pk, plan in plans.items() if plan.kept})
    shifted: list[Record] = []
    for pk, plan in plans.items():
        change = TranscriptChange([record for _, record in plan.new], plan.retire_from)
        by_pk[pk].apply(_labels(plan, arrivals[pk]), change)
        by_pk[pk].set_bookkeeping(awaited_turns=plan.awaited_turns)
        shifted += _note_places(by_pk[pk], plan)
    _note_texts(by_pk, arrivals)
    emptied = [pk for pk in left if not by_pk[pk].session["message_count"]]
    moved_to = {pk: destination for pk, destination in left.items() if destination}
    for pk in moved_to.keys() & emptied:
        by_pk[moved_to[pk]].inherit_properties(by_pk[pk])
    write.save()
    bulk.update(Trace, shifted)
    yield
    moves.follow(write, by_pk, moved_to=moved_to, emptied=emptied)


def _fill_in_texts(write: SourceWriter, plans: Mapping[int, ChangePlan], shared: set[int]) -> None:
    """A new message shares its text if its spans do. One from a stored summary must have its text found."""
    lacking = []
    for plan in plans.values():
        for message, record in plan.new:
            if (not message.content or message.digest in shared) and packing.is_shareable(message):
                if message.digest in shared:
                    record["own_content"] = None
                else:
                    lacking.append(record)
    if lacking:
        contents = trace_storage.find_texts(write.source.pk, plans, {record["digest"] for record in lacking})
        for record in lacking:
            record["own_content"] = contents.get(record["digest"], "")  # It may have been erased.


def _labels(plan: ChangePlan, arrivals: Sequence[DerivedTrace]) -> SessionUpdate:
    """If two traces set the same label, the later turn wins, whatever their order of arrival."""
    summaries = [trace.summary for trace in plan.positions]
    keys = {key for trace in arrivals for key in trace.summary.metadata}
    has_user = any(trace.summary.user for trace in arrivals)
    return SessionUpdate.model_construct(
        id="",
        user=next((each.user for each in reversed(summaries) if each.user), None) if has_user else None,
        tags=[tag for trace in arrivals for tag in trace.derived.tags],
        metadata={k: v for each in summaries for k, v in each.metadata.items() if k in keys}
        if keys
        else None,
        started_at=to_datetime(min(each.start for each in summaries)) if summaries else None,
    )


def _note_places(draft: SessionDraft, plan: ChangePlan) -> list[Record]:
    """Tell each trace where it now begins. Gives the new places of those that did not change themselves."""
    standing = {message["position"]: message for message in draft.messages if not message["retired"]}
    shifted = []
    for trace, position in plan.positions.items():
        place = position, standing[position - 1]["turn"] if position else 0
        if not isinstance(trace, DerivedTrace) and place != (trace.position, trace.turns_before):
            shifted.append({"id": trace.pk, "position": place[0], "turns_before": place[1]})
        trace.position, trace.turns_before = place
    return shifted


def _note_texts(drafts: Mapping[int, SessionDraft], arrivals: Mapping[int, list[DerivedTrace]]) -> None:
    """Tell each new trace which texts its session's messages hold, as far back as its history may reach."""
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
