"""Takes spans in: each changed trace is summarised again, and its session's transcript made to match."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import compress
from uuid import UUID

from autopop import bulk, clock, limits, queue, replay_marks
from autopop.errors import OverLimit, describe, is_outage
from autopop.models import NoteKind, Source, SourceNote, Trace
from autopop.traffic import tombstones
from autopop.traffic.otlp import traces as stored_traces
from autopop.traffic.otlp.conventions import problems
from autopop.traffic.otlp.sessions import rewrite_sessions
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.traces import OpenTrace
from autopop.traffic.otlp.turns import moment
from autopop.traffic.store import Write, writing

logger = logging.getLogger(__name__)

BATCH_TRACES = 500
# Spans with no conversation are kept this long, in case the rest of their trace has one.
KEPT_UNPLACED = timedelta(hours=6)


def take_in(*, source_id: int, traces: Mapping[str, Sequence[ParsedSpan]]) -> dict[str, str]:
    """Store the readings of each trace. Gives the reason for each trace that is refused."""
    try:
        _take_in(source_id, traces)
    except Exception as error:
        if is_outage(error) or isinstance(error, Source.DoesNotExist):
            raise
        if len(traces) == 1:
            if not isinstance(error, OverLimit):
                logger.exception("Could not take in a trace of source %s", source_id)
            return dict.fromkeys(traces, describe(error))
        # Halved until the bad trace is alone.
        items, half = list(traces.items()), len(traces) // 2
        refused = take_in(source_id=source_id, traces=dict(items[:half]))
        return refused | take_in(source_id=source_id, traces=dict(items[half:]))
    return {}


def settle(*, source_id: int) -> None:
    """Give each trace that has waited long enough for its root a session of its own."""
    waiting = Trace.objects.filter(source=source_id, due_at__isnull=False).order_by("due_at")
    due = list(waiting.filter(due_at__lte=clock.now()).values_list("trace_id", flat=True)[:BATCH_TRACES])
    if due:
        refused = take_in(source_id=source_id, traces={trace_id.hex: [] for trace_id in due})
        waiting.filter(trace_id__in=list(refused)).update(due_at=None)
    if next_due := waiting.values_list("due_at", flat=True).first():
        queue.wake(queue.SETTLE_TRACES, source_id, at=next_due)


def sweep() -> None:
    waiting = Trace.objects.filter(due_at__isnull=False).values_list("source", flat=True).distinct()
    queue.wake_all(queue.SETTLE_TRACES, waiting)
    stale = Trace.objects.filter(session=None, due_at=None, received_at__lt=clock.now() - KEPT_UNPLACED)
    Trace.objects.filter(pk__in=stale.values("pk")[:200_000]).delete()


def _seal(readings: Iterable[ParsedSpan]) -> None:
    """Give each message its digest, and keep only the start of one that is too long."""
    for reading in readings:
        for said in reading.inputs + reading.outputs:
            if not said.digest and said.seal().size > limits.MAX_TEXT_BYTES:
                said.content = said.content[: limits.MAX_TEXT_BYTES // 8] + "…"
                said.seal()
                reading.problems = [*{*reading.problems, problems.TOO_LONG}]


def _take_in(source_id: int, sent: Mapping[str, Sequence[ParsedSpan]]) -> None:
    _seal(reading for readings in sent.values() for reading in readings)
    ids = {UUID(trace_id): readings for trace_id, readings in sent.items()}
    # Most traces come whole, so each is summarised as if it were new before the lock is taken.
    as_new = {trace_id: OpenTrace(trace_id) for trace_id, readings in ids.items() if readings}
    for trace_id, trace in as_new.items():
        trace.add(ids[trace_id])
        trace.derive()
    with writing(source_id) as write:
        found = Trace.objects.filter(trace_id__among=ids, source_id__unindexed=source_id)
        changed: list[OpenTrace] = []
        notes: Counter[tuple[str, str]] = Counter()
        for trace in stored_traces.load(found):
            as_new.pop(trace.trace_id, None)
            noted = _notes(trace)
            if trace.add(ids[trace.trace_id]) or (trace.due_at and trace.due_at <= write.now):
                changed.append(trace)
                notes.subtract(noted)
        stored_traces.fill_in(changed)
        for trace in changed:
            trace.derive()
        changed += as_new.values()
        for trace in (changed := _without_erased(changed, write)):
            _place(trace, write)
            notes.update(_notes(trace))
        rewrite_sessions(write, changed)
        _store_notes(write, notes)


def _without_erased(traces: list[OpenTrace], write: Write) -> list[OpenTrace]:
    if not write.source.has_tombstones:
        return traces
    arrivals = [
        tombstones.Arrival(
            t.summary.session_id or t.trace_id.hex, t.summary.user, moment(t.summary.start), t.trace_id
        )
        for t in traces
    ]
    erased = list(compress(traces, tombstones.are_erased(write.source, arrivals)))
    # Their other spans may not say whose they are, and some may be stored already.
    tombstones.add(write.source, traces=[trace.trace_id for trace in erased])
    Trace.objects.filter(pk__among=[trace.pk for trace in erased if trace.pk], session=None).delete()
    return [trace for trace in traces if trace not in erased]


def _place(trace: OpenTrace, write: Write) -> None:
    summary = trace.summary
    has_waited = bool(trace.session_pk or (trace.due_at and trace.due_at <= write.now))
    if not summary.exchanges:
        trace.session_id, trace.due_at = "", None
    elif replayed := replay_marks.session_of_trace(trace.trace_id.hex):
        # Whatever session the bot names, a replay must not add to a real one.
        trace.session_id, trace.due_at = replayed, None
    elif summary.session_id or summary.has_root or has_waited:
        trace.session_id, trace.due_at = summary.session_id or trace.trace_id.hex, None
    elif trace.due_at is None:
        trace.due_at = write.now + timedelta(seconds=limits.TRACE_WAIT_SECONDS)
        queue.wake(queue.SETTLE_TRACES, write.source.pk, at=trace.due_at)


def _notes(trace: OpenTrace) -> list[tuple[str, str]]:
    # Content often comes apart from its span, as log records.
    excused = problems.NO_CONTENT if trace.session_id or trace.due_at else ""
    conventions = [(NoteKind.CONVENTION.value, text) for span in trace.spans for text in span.conventions]
    found = [text for span in trace.spans for text in span.problems if text != excused]
    return conventions + [(NoteKind.PROBLEM.value, text) for text in found]


def _store_notes(write: Write, counts: Counter[tuple[str, str]]) -> None:
    notes = [
        {"source_id": write.source.pk, "kind": kind, "text": text, "count": count, "last_seen_at": write.now}
        for (kind, text), count in counts.items()
        if count
    ]
    bulk.add(SourceNote, notes, key=["source_id", "kind", "text"], replacing=["last_seen_at"])
    if any(count < 0 for count in counts.values()):
        write.source.notes.filter(count__lte=0).delete()
