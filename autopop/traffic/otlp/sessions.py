"""Makes sessions' messages match their traces, and stores the traces."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from msgspec.structs import replace

from autopop import bulk, jsontext
from autopop.bulk import Record
from autopop.models import Trace
from autopop.traffic import moves
from autopop.traffic.chat import SessionUpdate
from autopop.traffic.draft import Draft
from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp import traces as stored_traces
from autopop.traffic.otlp.stitching import stitch
from autopop.traffic.otlp.traces import OpenTrace
from autopop.traffic.otlp.turns import TraceSummary, moment
from autopop.traffic.store import Write
from autopop.traffic.transcript import Change


class Derived(NamedTuple):
    said: ParsedMessage  # without its text
    trace_id: UUID | None
    at: datetime | None
    derivation: int
    is_context: bool


def rewrite_sessions(write: Write, changed: Sequence[OpenTrace]) -> None:
    left = {trace.session_pk for trace in changed if trace.session_pk}
    drafts = write.open(dict.fromkeys(trace.session_id for trace in changed if trace.session_id), also=left)
    write.load_outlines(drafts.values())
    by_pk = {draft.session["id"]: draft for draft in drafts.values()}

    summaries: dict[int, dict[UUID, TraceSummary]] = defaultdict(dict)
    if stored := [pk for pk, draft in by_pk.items() if not draft.is_new]:
        for session_pk, trace_id, summary in stored_traces.summaries(stored):
            summaries[session_pk][trace_id] = summary
    arrivals: dict[int, list[TraceSummary]] = defaultdict(list)
    moved_to: dict[int, int] = {}
    texts: stored_traces.Texts = {}
    for trace in changed:
        was_in, trace.session_pk = (
            trace.session_pk,
            drafts[trace.session_id].session["id"] if trace.session_id else None,
        )
        if was_in:
            del summaries[was_in][trace.trace_id]
        if trace.session_pk:
            summaries[trace.session_pk][trace.trace_id] = trace.summary
            arrivals[trace.session_pk].append(trace.summary)
            texts.update(trace.texts)
            if was_in and was_in != trace.session_pk:
                moved_to[was_in] = trace.session_pk

    in_order = {pk: sorted(summaries[pk].items(), key=lambda item: (item[1].start, item[0])) for pk in by_pk}
    plans = {pk: _plan(draft, in_order[pk]) for pk, draft in by_pk.items()}
    if lacking := {d.said.digest for _, new in plans.values() for d in new if d.said.size} - texts.keys():
        texts |= stored_traces.find_texts(set(stored), lacking)
    for pk, (retire_from, new) in plans.items():
        labels = _labels([summary for _, summary in in_order[pk]], arrivals[pk])
        by_pk[pk].apply(labels, Change([_record(each, texts) for each in new], retire_from))
    emptied = [pk for pk in left if not by_pk[pk].session["message_count"]]
    for pk in moved_to.keys() & emptied:
        by_pk[moved_to[pk]].take_labels_of(by_pk[pk])
    write.save()
    _store_traces(write, changed, by_pk)
    moves.follow(write, by_pk, moved_to=moved_to, emptied=emptied)


def _plan(draft: Draft, traces: Sequence[tuple[UUID, TraceSummary]]) -> tuple[int | None, list[Derived]]:
    """The position to retire messages from, and those to add. What came in other ways stays as it is."""
    standing = [message for message in draft.messages if not message["retired"]]
    fixed = max((message["position"] + 1 for message in standing if message["trace_id"] is None), default=0)
    settled = {message["trace_id"] for message in standing[:fixed]}
    earlier = [ParsedMessage(m["role"], digest=m["digest"], size=m["size"]) for m in standing[:fixed]]
    exchanges = ((pk, each) for pk, summary in traces if pk not in settled for each in summary.exchanges)

    derived: list[Derived] = []
    in_force: list[ParsedMessage] = []
    # With no session id each call is a session, and its history has had rows from the calls before.
    is_context = not fixed and len(traces) == 1 and traces[0][0].hex == draft.session["external_id"]
    for turn in stitch(exchanges, earlier=earlier):
        is_context = is_context and turn.is_resent
        changed_prompt = turn.system if turn.system and turn.system != in_force else []
        in_force = turn.system or in_force
        for said in changed_prompt + turn.messages:
            derivation = zlib.crc32(jsontext.encode((said, turn.trace_id, turn.at)))
            derived.append(Derived(said, turn.trace_id, turn.at, derivation, is_context))
    same = 0
    for message, wanted in zip(standing[fixed:], derived, strict=False):
        if (message["digest"], message["derivation"]) != (wanted.said.digest, wanted.derivation):
            break
        same += 1
    return fixed + same if fixed + same < len(standing) else None, derived[same:]


def _record(derived: Derived, texts: stored_traces.Texts) -> Record:
    said = derived.said
    record = replace(
        said, content=texts.get(said.digest, ""), created_at=said.created_at or derived.at
    ).as_record()
    record["trace_id"], record["derivation"] = derived.trace_id, derived.derivation
    if derived.is_context:
        record["turn"] = 0
    return record


def _labels(in_order: Sequence[TraceSummary], arrivals: Sequence[TraceSummary]) -> SessionUpdate:
    """Of what the arrivals speak of, the newest trace's word holds, whichever came last."""
    keys = {key for summary in arrivals for key in summary.metadata}
    has_user = any(summary.user for summary in arrivals)
    return SessionUpdate.model_construct(
        id="",
        user=next((each.user for each in reversed(in_order) if each.user), None) if has_user else None,
        tags=[tag for summary in arrivals for tag in summary.tags],
        metadata={k: v for each in in_order for k, v in each.metadata.items() if k in keys} if keys else None,
        started_at=moment(in_order[0].start) if in_order else None,
    )


def _store_traces(write: Write, changed: Sequence[OpenTrace], drafts: dict[int, Draft]) -> None:
    held = {pk: {message["digest"] for message in draft.messages} for pk, draft in drafts.items()}
    new: list[Record] = []
    updated: list[Record] = []
    for trace in changed:
        in_messages = held.get(trace.session_pk or 0, ())
        record = {
            "source_id": write.source.pk,
            "trace_id": trace.trace_id,
            "session_id": trace.session_pk,
            "spans": trace.spans,
            "summary": trace.summary,
            "texts": {digest: text for digest, text in trace.texts.items() if digest not in in_messages},
            "received_at": write.now,
            "due_at": trace.due_at,
        }
        (updated if trace.pk else new).append(record | {"id": trace.pk} if trace.pk else record)
    bulk.insert(Trace, new)
    bulk.update(Trace, updated)
