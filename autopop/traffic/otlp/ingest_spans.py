"""Takes spans in. They are appended to their traces, and a trace that is complete is derived at once.

A trace that is still open is left to a worker, so that a span costs the same however long its trace is.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import compress
from typing import TypeVar
from uuid import UUID

from django.db import IntegrityError, transaction

from autopop import limits
from autopop.db import clock, queue
from autopop.db.group_commit import GroupCommit
from autopop.errors import OverLimit, describe, is_outage
from autopop.models import Source, Team, Trace
from autopop.traffic import prices, sources, texts, tombstones
from autopop.traffic.messages import tool_call
from autopop.traffic.otlp import conventions, derive_turns, diagnostics, problems, trace_storage
from autopop.traffic.otlp.decode_request import DecodedRequest, Signal
from autopop.traffic.otlp.spans import ParsedSpan, RawSpan
from autopop.traffic.otlp.trace_storage import LoadedTrace, SpansByKey, TraceState
from autopop.traffic.otlp.turns.prompts import is_answer
from autopop.traffic.otlp.turns.turn_builder import to_datetime
from autopop.traffic.writer import open_writer

logger = logging.getLogger(__name__)

K = TypeVar("K")
V = TypeVar("V")

# Up to this many spans, a trace that has an answer is so cheap to derive that it need not wait for its root.
SHORT_TRACE = 20
BATCH_TRACES, BATCH_SPANS = 500, 5000
# Spans with no conversation are kept this long, in case the rest of their trace has one.
KEPT_UNPLACED = timedelta(hours=6)
SWEPT_TRACES = 50_000

_NEW_TRACE = TraceState()


def ingest(*, source_id: int, spans: Mapping[str, Sequence[ParsedSpan]]) -> dict[str, str]:
    """Store the spans of each trace. Gives the reason for each trace that is refused."""
    sent = {
        UUID(int=int(trace_id, 16)): trace_storage.by_key(map(_prepared, own))
        for trace_id, own in spans.items()
    }
    refused = _group_commit.submit(source_id, sent)
    return {trace_id.hex: reason for trace_id, reason in refused.items() if trace_id in sent}


def _ingest_together(source_id: int, requests: list[dict[UUID, SpansByKey]]) -> dict[UUID, str]:
    sent, *others = requests
    for request in others:
        sent = sent | {trace_id: sent.get(trace_id, {}) | spans for trace_id, spans in request.items()}
    return _isolating_failures(source_id, sent, _ingest)


# Most of a small request's cost is its queries, which requests that come at once can share.
_group_commit = GroupCommit(_ingest_together)


def derive_due(*, source_id: int) -> None:
    """Derive the open traces that have new spans, and those whose wait for a root or an answer is over."""
    waiting = Trace.objects.filter(source=source_id, due_at__isnull=False).order_by("due_at")
    first_due = waiting.filter(due_at__lte=clock.now()).values_list("pk", "trace_id", "span_count")
    due, span_total = {}, 0
    for pk, trace_id, span_count in first_due[:BATCH_TRACES]:
        due[pk] = pk, trace_id, span_count
        if (span_total := span_total + span_count) > BATCH_SPANS:
            break
    try:
        if due and (refused := _isolating_failures(source_id, due, _derive_stored)):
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
        write.close_turns(write.open([], also=session_pks).values())
        write.save(is_received=False)


def sweep() -> None:
    waiting = Trace.objects.filter(due_at__isnull=False).values_list("source", flat=True).distinct()
    queue.wake_all(queue.DERIVE_TRACES, waiting)
    stale = Trace.objects.filter(session=None, due_at=None, received_at__lt=clock.now() - KEPT_UNPLACED)
    by_source: dict[int, list[int]] = {}
    for pk, source_id in stale.values_list("pk", "source")[:SWEPT_TRACES]:
        by_source.setdefault(source_id, []).append(pk)
    for source_id, pks in by_source.items():
        for start in range(0, len(pks), BATCH_SPANS):
            with transaction.atomic():
                list(Source.objects.locked().filter(pk=source_id))
                trace_storage.delete_sessionless(
                    source_id, stale.filter(pk__among=pks[start : start + BATCH_SPANS])
                )


def _prepared(span: ParsedSpan) -> ParsedSpan:
    """Give the span its cost, and each message its digest. Only the start of what is too long is kept."""
    for message in span.inputs + span.outputs:
        if not message.digest and message.seal().size > limits.MAX_TEXT_BYTES:
            message.content = _start_of(message.content)
            message.tool_calls = [
                tool_call(call["id"], call["function"]["name"], _start_of(call["function"]["arguments"]))
                for call in message.tool_calls
            ]
            message.seal()
            span.problems = [*{*span.problems, problems.TOO_LONG}]
    if span.cost is None and span.model:
        span.cost = prices.cost_of(
            span.model,
            input_tokens=span.input_tokens,
            output_tokens=span.output_tokens,
            cache_read_tokens=span.cache_read_tokens,
            cache_write_tokens=span.cache_write_tokens,
            at=to_datetime(span.start),
        )
    return span


def _start_of(text: str) -> str:
    kept = limits.MAX_TEXT_BYTES // 8
    return text if len(text) <= kept else text[:kept] + "…"


def _isolating_failures(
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
        refused = _isolating_failures(source_id, dict(items[:half]), work)
        return refused | _isolating_failures(source_id, dict(items[half:]), work)
    return {}


def _ingest(source_id: int, sent: Mapping[UUID, SpansByKey]) -> None:
    # A new trace that comes complete is stored together with its turn.
    new = {key: spans for key, spans in sent.items() if _is_complete(spans.values(), _NEW_TRACE, len(spans))}
    for trace_id in trace_storage.existing(source_id, new):
        del new[trace_id]
    rest = {trace_id: spans for trace_id, spans in sent.items() if trace_id not in new}
    complete = _append(source_id, rest) if rest else []
    if new or complete:
        derive_turns.derive(source_id, new=new, stored=complete)


@transaction.atomic
def _append(source_id: int, sent: Mapping[UUID, SpansByKey]) -> list[LoadedTrace]:
    """Append the spans that are new. Gives the traces to derive at once, and wakes a worker for the rest."""
    texts.lock(source_id, shared=True)
    now = clock.now()
    has_tombstones, states = trace_storage.look_up(source_id, sent)
    erased = _erased(source_id, sent) if has_tombstones else ()
    new: dict[UUID, SpansByKey] = {}
    due: dict[UUID, datetime] = {}
    complete: dict[UUID, int] = {}
    for trace_id, spans in sent.items():
        state = states.get(trace_id, _NEW_TRACE)
        known = set(state.known_keys)
        span_count = state.span_count + len(spans) - len(known)
        if len(known) < len(spans):
            new[trace_id] = {key: span for key, span in spans.items() if key not in known}
            due[trace_id] = now + derive_turns.delay(span_count)
        is_complete = _is_complete(spans.values(), state, span_count) or trace_id in erased
        if is_complete and span_count > state.derived_spans:
            complete[trace_id] = span_count
    pks = {trace_id: state.pk for trace_id, state in states.items()}
    pks |= trace_storage.append(source_id, new, now=now, due=due) if new else {}
    to_queue = [
        at for key, at in due.items() if key not in complete and not states.get(key, _NEW_TRACE).is_queued
    ]
    if to_queue:
        queue.wake(queue.DERIVE_TRACES, source_id, at=min(to_queue))
    return trace_storage.load(
        source_id, [(pks[key], key, span_count) for key, span_count in complete.items()]
    )


def _derive_stored(source_id: int, due: Mapping[int, tuple[int, UUID, int]]) -> None:
    with transaction.atomic():
        texts.lock(source_id, shared=True)
        stored = trace_storage.load(source_id, list(due.values()))
    derive_turns.derive(source_id, new={}, stored=stored)


def _is_complete(spans: Iterable[ParsedSpan], state: TraceState, span_count: int) -> bool:
    """Whether these spans may be the trace's last, so that its turn should show when they are answered."""
    if span_count > limits.MAX_TRACE_SPANS:
        raise OverLimit(f"The trace has over {limits.MAX_TRACE_SPANS:,} spans.", limit="MAX_TRACE_SPANS")
    is_short = span_count <= SHORT_TRACE
    return (is_short and state.has_root) or any(
        trace_storage.is_root(span)
        or (is_short and (span.session_id or state.names_session) and any(map(is_answer, span.outputs)))
        for span in spans
    )


def _erased(source_id: int, sent: Mapping[UUID, SpansByKey]) -> set[UUID | None]:
    """The traces that may be of an erased conversation. Deriving them at once finds out, and drops them."""
    arrivals = [
        tombstones.IncomingSession(
            span.session_id or trace_id.hex, span.user, to_datetime(span.start), trace_id
        )
        for trace_id, spans in sent.items()
        for span in spans.values()
    ]
    return {arrival.trace_id for arrival in compress(arrivals, tombstones.match(source_id, arrivals))}


logger = logging.getLogger(__name__)

UNNAMED = "unknown_service"  # OpenTelemetry's own default
UNREADABLE = "autopop could not read its attributes. The server's log has the details."


def ingest_request(
    *, team: Team, batch: DecodedRequest, signal: Signal, source_name: str = ""
) -> Counter[str]:
    """Store what can be stored. Returns how many spans were rejected, by reason."""
    rejected = +batch.rejected
    by_source: dict[str, dict[str, list[ParsedSpan]]] = {}
    # An empty request with no header names no source, so there is no page to say so on.
    groups = batch.groups or ([({}, [])] if source_name or rejected else [])
    for resource, spans in groups:
        name = sources.valid_name(source_name or str(resource.get("service.name") or UNNAMED))
        trace_storage = by_source.setdefault(name, defaultdict(list))
        for raw in spans:
            if span := _parse_span(raw, rejected):
                trace_storage[raw.trace_id].append(span)
    invalid = [problems.FAILED if reason == UNREADABLE else problems.INVALID for reason in rejected]
    for name, trace_storage in by_source.items():
        refused = _ingest_into_source(team, name, trace_storage) if trace_storage else {}
        for trace_id, reason in refused.items():
            rejected[reason] += len(trace_storage[trace_id])
        # Nearly every request is for one source, so invalid spans are not traced back to their own.
        for problem in set(invalid):
            report_problem(team, name, problem)
        # A collector may forward the logs of many services, which must not each take up a source.
        if not trace_storage and not invalid and (source_name or sources.find_id(team, name)):
            report_problem(team, name, problems.ONLY_LOGS if signal == "logs" else problems.NO_SPANS)
    return rejected


def report_problem(team: Team, source_name: str, problem: str) -> None:
    """Say on the source's page why nothing was stored. A new name makes a source, if the team has room."""
    with suppress(OverLimit):
        diagnostics.record_problem(
            sources.find_or_create(team=team, name=sources.valid_name(source_name)), problem
        )


def _ingest_into_source(team: Team, name: str, trace_storage: dict[str, list[ParsedSpan]]) -> dict[str, str]:
    try:
        source_id = sources.find_or_create(team=team, name=name)
    except OverLimit as error:
        return dict.fromkeys(trace_storage, str(error))
    return ingest(source_id=source_id, spans=trace_storage)


def _parse_span(raw: RawSpan, rejected: Counter[str]) -> ParsedSpan | None:
    try:
        if span := conventions.read(raw):
            diagnostics.sample_attributes(span, raw)
    except Exception:
        if UNREADABLE not in rejected:  # one traceback a request is enough
            logger.exception("Could not read span %s of trace %s", raw.span_id, raw.trace_id)
        rejected[UNREADABLE] += 1
        return None
    return span
