"""Stores the spans of a request, and decides when each of their traces is derived.

A trace that seems complete is derived before the request is answered. Any other is left to a worker, so that
a span costs the same however long its trace already is.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import compress
from uuid import UUID

from django.db import transaction

from autopop import limits
from autopop.db import clock, queue
from autopop.db.group_commit import GroupCommit
from autopop.errors import OverLimit
from autopop.models import Team
from autopop.traffic import prices, sources, texts, tombstones
from autopop.traffic.messages import tool_call
from autopop.traffic.otlp import conventions, derive_turns, diagnostics, problems, trace_storage
from autopop.traffic.otlp.decode_request import DecodedRequest, Signal
from autopop.traffic.otlp.spans import ParsedSpan, RawSpan
from autopop.traffic.otlp.trace_storage import LoadedTrace, SpansByKey, TraceRef, TraceState
from autopop.traffic.otlp.turns.prompts import is_answer
from autopop.traffic.otlp.turns.turn_builder import to_datetime

logger = logging.getLogger(__name__)

# A trace with at most this many spans is cheap to derive, so its answer does not wait for the root span.
SHORT_TRACE_SPANS = 20
UNNAMED_SERVICE = "unknown_service"  # OpenTelemetry's own default
UNREADABLE = "autopop could not read its attributes. The server's log has the details."

_NEW_TRACE = TraceState()


def ingest_request(*, team: Team, request: DecodedRequest, signal: Signal, source_name: str) -> Counter[str]:
    """Parse each span and store it in its source. Returns the number of rejected spans, by reason."""
    rejected = +request.rejected
    by_source: dict[str, dict[str, list[ParsedSpan]]] = {}
    # An empty request is reported on a source's page only if its header names one, or spans were rejected.
    groups = request.groups or ([({}, [])] if source_name or rejected else [])
    for resource, spans in groups:
        name = sources.valid_name(source_name or str(resource.get("service.name") or UNNAMED_SERVICE))
        traces = by_source.setdefault(name, defaultdict(list))
        for raw in spans:
            if span := _parse_span(raw, rejected):
                traces[raw.trace_id].append(span)
    invalid = {problems.FAILED if reason == UNREADABLE else problems.INVALID for reason in rejected}
    for name, traces in by_source.items():
        refused = ingest(team=team, source_name=name, spans=traces) if traces else {}
        for trace_id, reason in refused.items():
            rejected[reason] += len(traces[trace_id])
        # Nearly every request has one source, so invalid spans are simply reported on all of its sources.
        for problem in invalid:
            report_problem(team, name, problem)
        # A collector may forward the logs of many services, so logs alone do not create a source.
        if not traces and not invalid and (source_name or sources.find(team, name)):
            report_problem(team, name, problems.ONLY_LOGS if signal == "logs" else problems.NO_SPANS)
    return rejected


def report_problem(team: Team, source_name: str, problem: str) -> None:
    """Show the problem on the source's page. A new name creates a source, if the team has room."""
    with suppress(OverLimit):
        source_id = sources.find_or_create(team=team, name=sources.valid_name(source_name))
        diagnostics.record_problem(source_id, problem)


def parse(raw: RawSpan) -> ParsedSpan | None:
    """Returns None for a span or log record that is of no use."""
    if span := conventions.read(raw):
        diagnostics.sample_attributes(span, raw)
    return span


def _parse_span(raw: RawSpan, rejected: Counter[str]) -> ParsedSpan | None:
    try:
        return parse(raw)
    except Exception:
        if UNREADABLE not in rejected:  # one traceback a request is enough
            logger.exception("Could not read span %s of trace %s", raw.span_id, raw.trace_id)
        rejected[UNREADABLE] += 1
        return None


def ingest(*, team: Team, source_name: str, spans: Mapping[str, Sequence[ParsedSpan]]) -> dict[str, str]:
    """Store spans, which are given by trace id. Returns the reason for each trace that is refused."""
    sent = {
        UUID(int=int(trace_id, 16)): trace_storage.by_key(map(prepare, trace_spans))
        for trace_id, trace_spans in spans.items()
    }
    refused = _group_commit.submit((team, source_name), sent)
    return {trace_id.hex: reason for trace_id, reason in refused.items() if trace_id in sent}


def ingest_whole(source_id: int, traces: Mapping[UUID, SpansByKey]) -> dict[UUID, str]:
    """Store and derive a file's traces, which have no more spans to wait for. Returns why any is refused.

    The caller has locked the source, in a transaction that lasts for both steps.
    """
    texts.lock(source_id)  # Taking this only after the shared lock could deadlock with a request.
    return derive_turns.isolate_failures(source_id, traces, partial(_store_and_derive, is_whole=True))


def _ingest_together(source: tuple[Team, str], requests: list[dict[UUID, SpansByKey]]) -> dict[UUID, str]:
    sent, *others = requests
    for request in others:
        sent = sent | {trace_id: sent.get(trace_id, {}) | spans for trace_id, spans in request.items()}
    team, name = source
    try:
        source_id = sources.find_or_create(team=team, name=name)
    except OverLimit as error:
        return dict.fromkeys(sent, str(error))
    return derive_turns.isolate_failures(source_id, sent, _store_and_derive)


# Most of a small request's cost is its queries, so concurrent requests for one source share a transaction.
_group_commit = GroupCommit(_ingest_together)


def prepare(span: ParsedSpan) -> ParsedSpan:
    """Give the span its cost and each message its digest, and truncate any message that is over the limit."""
    for message in span.inputs + span.outputs:
        if not message.digest and message.seal().size > limits.MAX_TEXT_BYTES:
            message.content = _truncated(message.content)
            message.tool_calls = [
                tool_call(call["id"], call["function"]["name"], _truncated(call["function"]["arguments"]))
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


def _truncated(text: str) -> str:
    kept = limits.MAX_TEXT_BYTES // 8
    return text if len(text) <= kept else text[:kept] + "…"


def _store_and_derive(source_id: int, sent: Mapping[UUID, SpansByKey], *, is_whole: bool = False) -> None:
    # A new trace that arrives complete skips the append. Its spans are stored together with its turn.
    new = {
        key: spans
        for key, spans in sent.items()
        if _is_complete(spans.values(), _NEW_TRACE, len(spans)) or is_whole
    }
    for trace_id in trace_storage.existing_ids(source_id, new):
        del new[trace_id]
    rest = {trace_id: spans for trace_id, spans in sent.items() if trace_id not in new}
    complete = _append(source_id, rest, is_whole=is_whole) if rest else []
    if new or complete:
        derive_turns.derive(source_id, new=new, stored=complete, is_whole=is_whole)


@transaction.atomic
def _append(source_id: int, sent: Mapping[UUID, SpansByKey], *, is_whole: bool) -> list[LoadedTrace]:
    """Append the spans that are new. Returns the traces to derive now, and wakes a worker for the others."""
    texts.lock(source_id, shared=True)
    now = clock.now()
    has_tombstones, states = trace_storage.look_up(source_id, sent)
    erased = _possibly_erased(source_id, sent) if has_tombstones else ()
    new: dict[UUID, SpansByKey] = {}
    due: dict[UUID, datetime] = {}
    complete: dict[UUID, int] = {}  # span counts
    for trace_id, spans in sent.items():
        state = states.get(trace_id, _NEW_TRACE)
        known = set(state.stored_keys)
        span_count = state.span_count + len(spans) - len(known)
        if len(known) < len(spans):
            new[trace_id] = {key: span for key, span in spans.items() if key not in known}
            due[trace_id] = now + derive_turns.worker_delay(span_count)
        is_complete = _is_complete(spans.values(), state, span_count) or is_whole or trace_id in erased
        if is_complete and span_count > state.derived_spans:
            complete[trace_id] = span_count
    pks = {trace_id: state.pk for trace_id, state in states.items()}
    pks |= trace_storage.append(source_id, new, now=now, due=due) if new else {}
    unqueued = [key for key in due if key not in complete and not states.get(key, _NEW_TRACE).is_queued]
    if unqueued:
        queue.wake(queue.DERIVE_TRACES, source_id, at=min(due[key] for key in unqueued))
    return trace_storage.load(source_id, [TraceRef(pks[key], key, count) for key, count in complete.items()])


def _is_complete(spans: Iterable[ParsedSpan], state: TraceState, span_count: int) -> bool:
    """Whether these spans may be the trace's last. If so, its turn must exist when the request returns."""
    if span_count > limits.MAX_TRACE_SPANS:
        raise OverLimit(f"The trace has over {limits.MAX_TRACE_SPANS:,} spans.", limit="MAX_TRACE_SPANS")
    is_short = span_count <= SHORT_TRACE_SPANS
    return (is_short and state.has_root) or any(
        trace_storage.is_root(span)
        or (is_short and (span.session_id or state.has_session_id) and any(map(is_answer, span.outputs)))
        for span in spans
    )


def _possibly_erased(source_id: int, sent: Mapping[UUID, SpansByKey]) -> set[UUID | None]:
    """The traces that may belong to an erased conversation. They are derived at once, which drops them."""
    arrivals = [
        trace_storage.as_incoming_session(trace_id, span)
        for trace_id, spans in sent.items()
        for span in spans.values()
    ]
    return {arrival.trace_id for arrival in compress(arrivals, tombstones.match(source_id, arrivals))}
