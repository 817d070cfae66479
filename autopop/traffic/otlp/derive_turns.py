"""Derives traces: works out their turns from their spans, puts those in their sessions, and saves both."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate, compress
from typing import NamedTuple, TypeVar
from uuid import UUID

from django.db import IntegrityError, transaction

from autopop import limits, replay_marks
from autopop.db import bulk, clock, prepared, queue
from autopop.db.bulk import Record
from autopop.errors import OverLimit, describe, is_outage
from autopop.models import Source, Span, Trace
from autopop.text import jsontext
from autopop.traffic import texts, tombstones
from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp import diagnostics, problems, trace_storage
from autopop.traffic.otlp.diagnostics import Diagnosis, diagnose
from autopop.traffic.otlp.packing import PackedSpan, Packer
from autopop.traffic.otlp.trace_storage import DerivedTrace, LoadedTrace, SpansByKey, TraceRef
from autopop.traffic.otlp.transcripts import apply_changes, plan_changes
from autopop.traffic.otlp.turns import stored_turns
from autopop.traffic.otlp.turns.turn_builder import build_turns, to_datetime
from autopop.traffic.writer import SourceWriter, open_writer

logger = logging.getLogger(__name__)

K = TypeVar("K")
V = TypeVar("V")

# A worker derives at most this many traces or spans in one transaction.
BATCH_TRACES, BATCH_SPANS = 500, 5000
# A trace with no conversation is kept this long, in case a later span brings one.
SESSIONLESS_LIFETIME = timedelta(hours=6)
MAX_SWEPT_TRACES = 50_000


class _State(NamedTuple):
    """A stored trace, as it stands once the lock is held."""

    id: int
    session_pk: int | None
    position: int
    turns_before: int
    summary: bytes | None
    span_count: int
    derived_spans: int
    received_at: datetime


_STATES = """
SELECT id, session_id, position, turns_before, summary, span_count, derived_spans, received_at
FROM autopop_trace WHERE id = ANY(%s::bigint[])
"""


@dataclass(slots=True, eq=False)
class _Job:
    """One trace on its way through a derivation."""

    trace: DerivedTrace
    span_count: int  # as it stood before the spans were read
    digests: set[int]  # of its spans' messages
    summary: bytes
    diagnosis: Diagnosis
    packed: Sequence[PackedSpan] = ()  # the spans that are still to be stored
    loaded: LoadedTrace | None = None
    state: _State | None = None
    due_at: datetime | None = None


def worker_delay(span_count: int) -> timedelta:
    """How long an open trace's new spans wait for a worker. A long trace takes longer, so it waits longer."""
    return timedelta(seconds=3 + span_count / 200)


def derive(source_id: int, *, new: Mapping[UUID, SpansByKey], stored: Sequence[LoadedTrace]) -> None:
    """The spans in `new` are not stored yet. Turns are worked out before the source is locked."""
    packer = Packer()
    jobs = [_new_job(trace_id, spans, packer) for trace_id, spans in new.items()]
    jobs += map(_stored_job, stored)
    new_sessions = plan_changes.plan_new_sessions(job.trace for job in jobs)
    with open_writer(source_id) as write:
        texts.lock(source_id)
        counts = diagnostics.DiagnosticCounts()
        jobs = _without_erased(_still_current(jobs, counts) if stored else jobs, write)
        for job in jobs:
            if job.state or not job.trace.derived.has_root:
                _set_deadlines(job, write.now)
            counts.add(job.diagnosis, is_new=not (job.state and job.state.summary))
        counts.save(source_id, now=write.now)
        with apply_changes.rewriting(write, [job.trace for job in jobs], new_sessions):
            _save(write, jobs, packer)
        if due := [job.due_at for job in jobs if job.due_at]:
            queue.wake(queue.DERIVE_TRACES, source_id, at=min(due))


def derive_due(*, source_id: int) -> None:
    """Derive the open traces that have new spans, and those whose wait for a root or an answer is over."""
    waiting = Trace.objects.filter(source=source_id, due_at__isnull=False).order_by("due_at")
    first_due = waiting.filter(due_at__lte=clock.now()).values_list("pk", "trace_id", "span_count")
    due, span_total = {}, 0
    for trace in map(TraceRef._make, first_due[:BATCH_TRACES]):
        due[trace.pk] = trace
        if (span_total := span_total + trace.span_count) > BATCH_SPANS:
            break
    try:
        if due and (refused := isolate_failures(source_id, due, _derive_stored)):
            _give_up(source_id, refused)
    except Source.DoesNotExist:
        return  # Its traces are about to be purged.
    if next_due := waiting.values_list("due_at", flat=True).first():
        queue.wake(queue.DERIVE_TRACES, source_id, at=next_due)


def _give_up(source_id: int, pks: Collection[int]) -> None:
    """Stop trying traces that cannot be derived, and do not let their open turns hold up their sessions."""
    with open_writer(source_id) as write:
        texts.lock(source_id)
        failed = Trace.objects.filter(pk__among=pks)
        failed.update(due_at=None)
        session_pks = list(failed.exclude(session=None).values_list("session", flat=True))
        write.close_turns(write.open_sessions([], pks=session_pks).values())
        write.save(is_received=False)


def sweep() -> None:
    waiting = Trace.objects.filter(due_at__isnull=False).values_list("source", flat=True).distinct()
    queue.wake_all(queue.DERIVE_TRACES, waiting)
    stale = Trace.objects.filter(
        session=None, due_at=None, received_at__lt=clock.now() - SESSIONLESS_LIFETIME
    )
    by_source: dict[int, list[int]] = {}
    for pk, source_id in stale.values_list("pk", "source")[:MAX_SWEPT_TRACES]:
        by_source.setdefault(source_id, []).append(pk)
    for source_id, pks in by_source.items():
        for start in range(0, len(pks), BATCH_SPANS):
            with suppress(Source.DoesNotExist), transaction.atomic():
                Source.objects.lock(source_id)
                trace_storage.delete_sessionless(
                    source_id, stale.filter(pk__among=pks[start : start + BATCH_SPANS])
                )


def _derive_stored(source_id: int, due: Mapping[int, TraceRef]) -> None:
    with transaction.atomic():
        texts.lock(source_id, shared=True)
        stored = trace_storage.load(source_id, list(due.values()))
    derive(source_id, new={}, stored=stored)


def isolate_failures(
    source_id: int, batch: Mapping[K, V], work: Callable[[int, Mapping[K, V]], None]
) -> dict[K, str]:
    """Do the work on a batch of traces, which is halved until a bad one is alone. Gives why those failed."""
    try:
        try:
            work(source_id, batch)
        except IntegrityError:
            # Another request has just stored one of the traces that were new to this one.
            work(source_id, batch)
    except Exception as error:
        if is_outage(error) or isinstance(error, Source.DoesNotExist):
            raise
        if len(batch) == 1:
            if isinstance(error, OverLimit):
                diagnostics.record_problem(source_id, problems.OVER_LIMIT.format(limit=error.limit))
            else:
                logger.exception("Could not take in a trace of source %s", source_id)
                diagnostics.record_problem(source_id, problems.FAILED)
            return dict.fromkeys(batch, describe(error))
        items, half = list(batch.items()), len(batch) // 2
        refused = isolate_failures(source_id, dict(items[:half]), work)
        return refused | isolate_failures(source_id, dict(items[half:]), work)
    return {}


def _job(trace_id: UUID, spans: SpansByKey, span_count: int) -> _Job:
    derived = build_turns(spans.values())
    diagnosis = diagnose(derived, spans.values())
    for turn in derived.turns:
        for message in turn.messages:
            if message.context and _shorten_context(message):
                diagnosis.problems[problems.TOO_LONG, ""] = ()
    trace = DerivedTrace(trace_id, stored_turns.from_trace(derived, diagnosis.problems), derived=derived)
    if derived.turns:
        # Whatever session the bot names, a replay must not add to a real one.
        trace.session_id = replay_marks.session_of_trace(name := trace_id.hex) or derived.session_id or name
    digests = {message.digest for span in spans.values() for message in span.inputs + span.outputs}
    return _Job(trace, span_count, digests, stored_turns.encode(trace.summary, in_spans=digests), diagnosis)


def _shorten_context(message: ParsedMessage) -> bool:
    """Keep only the first documents that fit in the message. Gives whether any had to go."""
    room = (
        limits.MAX_TEXT_BYTES - message.size - len(jsontext.encode([message.metadata, message.error])) - 100
    )
    sizes = accumulate(len(jsontext.encode(document)) + 1 for document in message.context)
    documents, message.context = message.context, message.context[: sum(size <= room for size in sizes)]
    return len(message.context) < len(documents)


def _new_job(trace_id: UUID, spans: SpansByKey, packer: Packer) -> _Job:
    job = _job(trace_id, spans, len(spans))
    job.packed = [packer.pack(key, span, session_id=job.trace.session_id) for key, span in spans.items()]
    return job


def _stored_job(loaded: LoadedTrace) -> _Job:
    job = _job(loaded.ref.trace_id, loaded.spans, loaded.ref.span_count)
    job.loaded, job.trace.pk = loaded, loaded.ref.pk
    job.trace.shared_texts = job.digests - loaded.in_messages
    return job


def _still_current(jobs: list[_Job], counts: diagnostics.DiagnosticCounts) -> list[_Job]:
    """Leaves out stored traces that have since been deleted, or derived from more spans."""
    by_pk = {job.trace.pk: job for job in jobs if job.trace.pk}
    for state in map(_State._make, prepared.rows(_STATES, bulk.array(by_pk))):
        job = by_pk[state.id]
        if state.derived_spans > job.span_count:
            continue
        job.state, trace = state, job.trace
        if state.session_pk:
            trace.old_session_pk = state.session_pk
            trace.position, trace.turns_before = state.position, state.turns_before
        if state.summary:
            before = stored_turns.decode(state.summary)
            trace.summary.waiting_since = before.waiting_since
            counts.withdraw(before.problems)
    return [job for job in jobs if job.state or not job.loaded]


def _without_erased(jobs: list[_Job], write: SourceWriter) -> list[_Job]:
    if not write.source.has_tombstones:
        return jobs
    arrivals = [
        tombstones.IncomingSession(
            derived.session_id or trace_id.hex, derived.user, to_datetime(derived.start), trace_id
        )
        for trace_id, derived in ((job.trace.trace_id, job.trace.derived) for job in jobs)
    ]
    if not (erased := list(compress(jobs, tombstones.are_erased(write.source, arrivals)))):
        return jobs
    # Their other spans may not say whose they are, and some may be stored already.
    tombstones.add(write.source, traces=[job.trace.trace_id for job in erased])
    for state in (job.state for job in erased if job.state):
        trace = Trace.objects.filter(pk=state.id)
        if state.session_pk is None:
            trace_storage.delete_sessionless(write.source.pk, trace)
        else:
            # Its earlier spans belong to the session that they named, and go if that is erased.
            spans = Span.objects.filter(trace=state.id)
            latest = spans.order_by("pk").values_list("pk", flat=True)[state.derived_spans :]
            trace_storage.delete_spans(write.source.pk, spans.filter(pk__among=list(latest)))
            trace.update(due_at=None, span_count=state.derived_spans, named_session="", named_user="")
            # It is a revision of its own, because the write goes on to open its sessions afresh.
            closing = SourceWriter(write.source)
            closing.close_turns(closing.open_sessions([], pks=[state.session_pk]).values())
            closing.save(is_received=False)
    return [job for job in jobs if job not in erased]


def _set_deadlines(job: _Job, now: datetime) -> None:
    """Set when a worker must look at the trace again, and act on the waits that are over.

    An open turn is closed once its spans have stopped. A trace that names no session gets one of its own,
    once it has waited long enough for its root.
    """
    trace, derived, summary = job.trace, job.trace.derived, job.trace.summary
    last_span_at = job.state.received_at if job.state else now

    def waits(since: datetime, duration: timedelta) -> bool:
        if is_waiting := (until := since + duration) > now:
            job.due_at = min(until, job.due_at or until)
        return is_waiting

    if job.state and job.state.span_count > job.span_count:
        waits(now, worker_delay(job.span_count))
    if derived.has_root or not summary.turns:
        return
    if summary.turns[-1].is_open and not waits(last_span_at, timedelta(seconds=limits.OPEN_TURN_SECONDS)):
        summary.turns[-1].is_open = False
        job.diagnosis.problems.setdefault((problems.ENDS_AT_TOOL_CALL, ""), ())
        summary.problems = list(job.diagnosis.problems)
    if trace.session_id == trace.trace_id.hex and not derived.session_id and not trace.old_session_pk:
        summary.waiting_since = summary.waiting_since or last_span_at
        if waits(summary.waiting_since, timedelta(seconds=limits.TRACE_WAIT_SECONDS)):
            trace.session_id = ""
    job.summary = stored_turns.encode(summary, in_spans=job.digests)


def _save(write: SourceWriter, jobs: Sequence[_Job], packer: Packer) -> None:
    source_id = write.source.pk
    new_ids = iter(bulk.reserve_ids(Trace, sum(not job.state for job in jobs)))
    new: list[Record] = []
    changed: list[Record] = []
    spans: list[Record] = []
    for job in jobs:
        trace, derived = job.trace, job.trace.derived
        record: Record = {
            "id": (pk := trace.pk or next(new_ids)),
            "summary": rf"\x{job.summary.hex()}" if job.state else job.summary,
            "derived_spans": job.span_count,
            "due_at": job.due_at,
            "session_id": trace.session_pk,
            "position": trace.position or 0,
            "turns_before": trace.turns_before,
            "named_session": "" if trace.session_pk else derived.session_id,
            "named_user": "" if trace.session_pk else derived.user,
        }
        if job.state:
            changed.append(record)
        else:
            record["source_id"], record["trace_id"], record["received_at"] = (
                source_id,
                trace.trace_id,
                write.now,
            )
            record["has_root"], record["span_count"] = derived.has_root, job.span_count
            new.append(record)
        in_messages = trace.session_texts
        if job.loaded and trace.old_session_pk not in (None, trace.session_pk):
            # It has left the messages that may hold its texts, so its spans are stored again with their own.
            job.packed, in_messages = [packer.pack(*each) for each in job.loaded.spans.items()], frozenset()
            trace_storage.delete_spans(source_id, Span.objects.filter(trace=pk, key__among=job.loaded.spans))
        for key, data, refs in job.packed:
            kept = packer.keep(refs, in_messages=in_messages)
            spans.append({"source_id": source_id, "trace_id": pk, "key": key, "data": data, "refs": kept})
    bulk.insert(Trace, new)
    bulk.update(Trace, changed)
    bulk.insert(Span, spans)
    packer.save_texts(source_id)
