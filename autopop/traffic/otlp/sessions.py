"""Writes what traces say into their sessions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from autopop import bulk
from autopop.bulk import Record
from autopop.models import Trace
from autopop.traffic import moves
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.draft import Draft
from autopop.traffic.otlp import packing, traces
from autopop.traffic.otlp.planning import Plan, PlannedMessage, plan_sessions
from autopop.traffic.otlp.traces import DerivedTrace
from autopop.traffic.otlp.turns import moment
from autopop.traffic.store import Write
from autopop.traffic.transcript import Change


@contextmanager
def rewriting(write: Write, changed: Sequence[DerivedTrace]) -> Iterator[None]:
    """Gives each trace its place. The block saves the traces, and then any emptied session is deleted."""
    old = {trace.old_session for trace in changed if trace.old_session}
    drafts = write.open(dict.fromkeys(trace.session_id for trace in changed if trace.session_id), also=old)
    by_pk = {draft.session["id"]: draft for draft in drafts.values()}
    arrivals: dict[int, list[DerivedTrace]] = {pk: [] for pk in by_pk}
    left: dict[int, int | None] = {}  # the sessions that a trace has left, and where it went
    shared: set[int] = set()
    for trace in changed:
        if trace.session_id:
            trace.session_pk = pk = drafts[trace.session_id].session["id"]
            arrivals[pk].append(trace)
            shared |= trace.shared_texts
        if trace.old_session and trace.old_session != trace.session_pk:
            left[trace.old_session], trace.position = trace.session_pk, None

    plans = plan_sessions(write, by_pk, arrivals, changed_pks={trace.pk for trace in changed}, whole=left)
    new = (each.message for plan in plans.values() for each in plan.new if not each.message.content)
    lacking = [message for message in new if packing.is_shareable(message) and message.digest not in shared]
    contents = traces.find_texts(write.source.pk, by_pk, lacking) if lacking else {}
    shifted: list[Record] = []
    for pk, plan in plans.items():
        draft = by_pk[pk]
        for message, planned in plan.updated:
            draft.update_details(message, _record(planned))
        records = [_with_text(planned, shared, contents) for planned in plan.new]
        draft.apply(_labels(plan, arrivals[pk]), Change(records, plan.retire_from))
        shifted += _note_places(draft, plan)
    emptied = [pk for pk in left if not by_pk[pk].session["message_count"]]
    moved_to = {pk: destination for pk, destination in left.items() if destination}
    for pk in moved_to.keys() & emptied:
        by_pk[moved_to[pk]].take_labels_of(by_pk[pk])
    write.save()
    bulk.update(Trace, shifted)
    yield
    moves.follow(write, by_pk, moved_to=moved_to, emptied=emptied)


def _record(planned: PlannedMessage) -> Record:
    message, turn, is_open, is_context, derivation = planned
    record = message.as_record()
    record["trace_id"], record["derivation"], record["is_open"] = turn.trace_id, derivation, is_open
    record["created_at"] = message.created_at or turn.at
    if is_context:
        record["turn"] = 0
    return record


def _with_text(planned: PlannedMessage, shared: set[int], contents: Mapping[int, str]) -> Record:
    message, record = planned.message, _record(planned)
    if packing.is_shareable(message):
        record["own_content"] = (
            None if message.digest in shared else message.content or contents[message.digest]
        )
    return record


def _labels(plan: Plan, arrivals: Sequence[DerivedTrace]) -> SessionUpdate:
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
        started_at=moment(min(each.start for each in summaries)) if summaries else None,
    )


def _note_places(draft: Draft, plan: Plan) -> list[Record]:
    """Tell each trace where it now begins. Gives the new places of those that did not change themselves."""
    standing = {message["position"]: message for message in draft.messages if not message["retired"]}
    held = {message["digest"] for message in standing.values()}
    shifted = []
    for trace, position in plan.positions.items():
        place = position, standing[position - 1]["turn"] if position else 0
        if isinstance(trace, DerivedTrace):
            trace.session_texts = held
        elif place != (trace.position, trace.turns_before):
            shifted.append({"id": trace.pk, "position": place[0], "turns_before": place[1]})
        trace.position, trace.turns_before = place
    return shifted
