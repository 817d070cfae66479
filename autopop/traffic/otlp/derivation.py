"""Derives traces: works out their turns from their spans, puts those in their sessions, and saves both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import compress
from uuid import UUID

from autopop import bulk, limits, prepared, queue, replay_marks
from autopop.bulk import Record
from autopop.models import Span, Trace
from autopop.traffic import texts, tombstones
from autopop.traffic.otlp import notes, packing, sessions, summaries, traces
from autopop.traffic.otlp.traces import DerivedTrace, LoadedTrace, Spans
from autopop.traffic.otlp.turns import TraceSummary, moment, summarise
from autopop.traffic.store import Write, writing

_STATE = (
    "id",
    "session_id",
    "position",
    "turns_before",
    "summary",
    "span_count",
    "derived_spans",
    "received_at",
)
_STATES = f"SELECT {', '.join(_STATE)} FROM autopop_trace WHERE id = ANY(%s::bigint[])"


@dataclass(slots=True, eq=False)
class _Job:
    """One trace on its way through a derivation."""

    trace: DerivedTrace
    spans: Spans
    span_count: int  # as it stood before the spans were read
    in_messages: set[int]  # digests of its spans' texts that only its messages hold
    stored: Record = field(default_factory=dict)  # its record, if it has one
    new_spans: list[Record] = field(default_factory=list)
    due_at: datetime | None = None


def delay(span_count: int) -> timedelta:
    """How long an open trace's new spans wait for a worker. A long trace takes longer, so it waits longer."""
    return timedelta(seconds=3 + span_count / 200)


def derive(source_id: int, *, whole: Mapping[UUID, Spans], stored: Sequence[LoadedTrace]) -> None:
    """`whole` has new traces, whose spans are not stored yet. The slow part needs no lock."""
    packer = packing.Packer()
    jobs = [_new_job(trace_id, spans, packer) for trace_id, spans in whole.items()]
    for pk, trace_id, span_count, spans, in_messages in stored:
        jobs.append(_job(trace_id, spans, summarise(spans.values()), span_count, in_messages, pk))
    with writing(source_id) as write:
        texts.lock(source_id)
        jobs = _without_erased(_still_current(jobs), write)
        for job in jobs:
            _place(job, write.now)
        notes.update(write, [(job.trace, job.spans.values(), job.stored.get("summary")) for job in jobs])
        with sessions.rewriting(write, [job.trace for job in jobs]):
            _save(write, jobs, packer)
        if due := [job.due_at for job in jobs if job.due_at]:
            queue.wake(queue.DERIVE_TRACES, source_id, at=min(due))


def _job(
    trace_id: UUID,
    spans: Spans,
    derived: TraceSummary,
    count: int,
    in_messages: set[int],
    pk: int | None = None,
) -> _Job:
    digests = {message.digest for span in spans.values() for message in span.inputs + span.outputs}
    summary = summaries.from_trace(derived)
    trace = DerivedTrace(trace_id, summary, pk, derived=derived, shared_texts=digests - in_messages)
    return _Job(trace, spans, count, in_messages & digests)


def _new_job(trace_id: UUID, spans: Spans, packer: packing.Packer) -> _Job:
    derived, in_messages = summarise(spans.values()), set()
    # Texts that are not resent are of no use to other spans, so the trace's messages alone can hold them.
    if not any(turn.history for turn in derived.exchanges) and not any(
        map(packing.has_blocks, spans.values())
    ):
        in_messages = {message.digest for turn in derived.exchanges for message in turn.messages}
    job = _job(trace_id, spans, derived, len(spans), in_messages)
    job.new_spans = traces.pack(packer, spans, in_messages=in_messages)
    return job


def _still_current(jobs: list[_Job]) -> list[_Job]:
    """Leaves out stored traces that have since been deleted, or derived from more spans."""
    if by_pk := {job.trace.pk: job for job in jobs if job.trace.pk}:
        for row in prepared.rows(_STATES, bulk.array(by_pk)):
            record = dict(zip(_STATE, row, strict=True))
            job = by_pk[record["id"]]
            if record["derived_spans"] <= job.span_count:
                summary = record["summary"] and summaries.decode(record["summary"])
                job.stored = {**record, "summary": summary}
                if record["session_id"]:
                    job.trace.old_session = record["session_id"]
                    job.trace.position, job.trace.turns_before = record["position"], record["turns_before"]
                job.trace.summary.waiting_since = summary.waiting_since if summary else None
    return [job for job in jobs if job.stored or not job.trace.pk]


def _without_erased(jobs: list[_Job], write: Write) -> list[_Job]:
    if not write.source.has_tombstones:
        return jobs
    arrivals = [
        tombstones.Arrival(derived.session_id or trace_id.hex, derived.user, moment(derived.start), trace_id)
        for trace_id, derived in ((job.trace.trace_id, job.trace.derived) for job in jobs)
    ]
    erased = list(compress(jobs, tombstones.are_erased(write.source, arrivals)))
    # Their other spans may not say whose they are, and some may be stored already.
    tombstones.add(write.source, traces=[job.trace.trace_id for job in erased])
    if pks := [job.trace.pk for job in erased if job.trace.pk]:
        traces.delete_unplaced(write.source.pk, Trace.objects.filter(pk__among=pks, session=None))
        Trace.objects.filter(pk__among=pks).update(due_at=None)
    return [job for job in jobs if job not in erased]


def _place(job: _Job, now: datetime) -> None:
    """Choose the trace's session, if it can have one yet, and when a worker must look at it again."""
    trace, derived, summary = job.trace, job.trace.derived, job.trace.summary
    last_span_at = job.stored.get("received_at", now)

    def waits(since: datetime, duration: timedelta) -> bool:
        if is_waiting := (until := since + duration) > now:
            job.due_at = min(until, job.due_at or until)
        return is_waiting

    if job.stored and job.stored["span_count"] > job.span_count:
        waits(now, delay(job.span_count))
    if not summary.turns:
        return
    if summary.turns[-1].is_open:
        summary.turns[-1].is_open = waits(last_span_at, timedelta(seconds=limits.OPEN_TURN_SECONDS))
    # Whatever session the bot names, a replay must not add to a real one.
    session_id = replay_marks.session_of_trace(trace.trace_id.hex) or derived.session_id
    if not (session_id or derived.has_root or trace.old_session):
        summary.waiting_since = summary.waiting_since or last_span_at
        if waits(summary.waiting_since, timedelta(seconds=limits.TRACE_WAIT_SECONDS)):
            return
    trace.session_id = session_id or trace.trace_id.hex


def _save(write: Write, jobs: Sequence[_Job], packer: packing.Packer) -> None:
    source_id = write.source.pk
    new_ids = iter(bulk.reserve_ids(Trace, sum(not job.trace.pk for job in jobs)))
    new: list[Record] = []
    changed: list[Record] = []
    spans: list[Record] = []
    for job in jobs:
        trace, derived = job.trace, job.trace.derived
        is_placed = trace.session_pk is not None
        has_moved = trace.old_session not in (None, trace.session_pk)
        if job.in_messages and (has_moved if trace.pk else not job.in_messages <= trace.session_texts):
            # The messages that were to hold its texts are gone, or were never written.
            job.new_spans = traces.pack(packer, job.spans)
            if trace.pk:
                Span.objects.filter(trace=trace.pk, key__among=job.spans).delete()
        record: Record = {
            "id": trace.pk or next(new_ids),
            "summary": summaries.encode(trace.summary, in_spans=trace.shared_texts | job.in_messages),
            "derived_spans": job.span_count,
            "due_at": job.due_at,
            "session_id": trace.session_pk,
            "position": trace.position or 0,
            "turns_before": trace.turns_before,
            "named_session": "" if is_placed else derived.session_id,
            "named_user": "" if is_placed else derived.user,
        }
        if trace.pk:
            changed.append(record | {"summary": rf"\x{record['summary'].hex()}"})
        else:
            record.update(source_id=source_id, trace_id=trace.trace_id, received_at=write.now)
            record.update(has_root=derived.has_root, span_count=job.span_count)
            new.append(record)
        for span in job.new_spans:
            span.update(source_id=source_id, trace_id=record["id"])
        spans += job.new_spans
    bulk.insert(Trace, new)
    bulk.update(Trace, changed)
    bulk.insert(Span, spans)
    traces.save_texts(source_id, packer, spans)
