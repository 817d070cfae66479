"""The queries on traces and spans, and the forms that a trace takes in memory. Spans are only appended.

Every request runs these queries, so they are prepared SQL. `+ 0` and `OFFSET 0` keep PostgreSQL on the unique
indexes, which it would pass over for a new source that its statistics take to be empty.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from itertools import starmap
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from autopop.db import bulk, prepared
from autopop.models import Message, Source, Span, Trace
from autopop.models.base import prefer_indexes
from autopop.text import jsontext
from autopop.traffic import texts, tombstones
from autopop.traffic.messages import digest_of
from autopop.traffic.otlp.diagnostics import Diagnosis
from autopop.traffic.otlp.packing import PackedSpan, Packer, Unpacker
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.turns import stored_turns
from autopop.traffic.otlp.turns.stored_turns import StoredSummary
from autopop.traffic.otlp.turns.turn_builder import ParsedTrace, to_datetime

SpansByKey = dict[int, ParsedSpan]  # by key, in the order of arrival

_EXISTING = """
SELECT trace_id FROM autopop_trace
WHERE trace_id = ANY(ARRAY(SELECT json_array_elements_text(%s)::uuid)) AND source_id + 0 = %s
"""
# Each item of the JSON array has a trace's id, and then the fields of a `TraceState`.
_LOOK_UP = """
SELECT has_tombstones, (
    SELECT json_agg(json_build_array(
        trace_id, id, has_root, span_count, derived_spans, session_id IS NOT NULL OR named_session <> '',
        due_at IS NOT NULL AND span_count > derived_spans,
        ARRAY(
            SELECT sent_key FROM unnest(sent.keys::bigint[]) AS sent_key
            WHERE EXISTS (SELECT FROM autopop_span WHERE trace_id = trace.id AND key = sent_key OFFSET 0)
        )
    ))
    FROM json_each_text(%s) AS sent (hex, keys), LATERAL (
        SELECT * FROM autopop_trace WHERE trace_id = sent.hex::uuid AND source_id + 0 = source.id OFFSET 0
    ) AS trace
) FROM autopop_source AS source WHERE id = %s
"""
# Traces are locked in one order, so that two requests cannot deadlock.
_APPEND = """
WITH trace AS (
    INSERT INTO autopop_trace AS old
        (source_id, trace_id, has_root, span_count, received_at, due_at, named_session, named_user)
    SELECT source_id, trace_id, has_root, span_count, received_at, due_at, named_session, named_user
    FROM json_populate_recordset(NULL::autopop_trace, %s) ORDER BY trace_id
    ON CONFLICT (trace_id, source_id) DO UPDATE SET
        has_root = old.has_root OR excluded.has_root,
        span_count = old.span_count + excluded.span_count,
        received_at = excluded.received_at,
        due_at = least(old.due_at, excluded.due_at),
        named_session = coalesce(nullif(old.named_session, ''), excluded.named_session),
        named_user = coalesce(nullif(old.named_user, ''), excluded.named_user)
    RETURNING id, source_id, trace_id
), spans AS (
    INSERT INTO autopop_span (source_id, trace_id, key, data, refs)
    SELECT source_id, id, key, decode(data, 'base64'), refs
    FROM ROWS FROM (json_to_recordset(%s) AS (trace_id uuid, key bigint, data text, refs bigint[]))
        WITH ORDINALITY AS span JOIN trace USING (trace_id)
    ORDER BY ordinality
    ON CONFLICT DO NOTHING
)
SELECT trace_id, id FROM trace
"""
_SPANS = "SELECT trace_id, key, data, refs FROM autopop_span WHERE trace_id = ANY(%s::bigint[]) ORDER BY id"
# For each session, the traces from a position on. The last turn's are always among them.
_LAST_TRACES = """
SELECT wanted.id, trace.* FROM unnest(%s::bigint[], %s::int[]) AS wanted (id, position), LATERAL (
    SELECT trace_id, summary, id, position, turns_before FROM autopop_trace
    WHERE session_id = wanted.id AND position >= least(
        wanted.position, (SELECT max(position) FROM autopop_trace WHERE session_id = wanted.id)
    ) OFFSET 0
) AS trace
"""


class TraceState(NamedTuple):
    """What a request needs to know about a stored trace before it appends to it."""

    pk: int = 0
    has_root: bool = False
    span_count: int = 0
    derived_spans: int = 0
    has_session_id: bool = False
    is_queued: bool = False  # a worker has been woken to derive its latest spans
    stored_keys: Sequence[int] = ()  # the keys of the request's spans that are already stored


@dataclass(slots=True, eq=False)
class SessionTrace:
    """A trace's stored turns, and where they begin in its session's transcript."""

    trace_id: UUID
    summary: StoredSummary
    pk: int | None = None
    position: int | None = None  # None if it is new to the session
    turns_before: int = 0


class TraceRef(NamedTuple):
    pk: int
    trace_id: UUID
    span_count: int  # as it was before the spans were read, so a higher count later means that more have come


class LoadedTrace(NamedTuple):
    ref: TraceRef
    spans: SpansByKey
    in_messages: set[int]  # digests of the texts that were found in messages, and not among shared texts


class TraceColumns(NamedTuple):
    """A stored trace's columns, read again once the source is locked."""

    id: int
    session_id: int | None
    position: int
    turns_before: int
    summary: bytes | None
    span_count: int
    derived_spans: int
    received_at: datetime


@dataclass(slots=True, eq=False, kw_only=True)
class DerivedTrace(SessionTrace):
    """A trace whose turns have just been built from its spans, and may change its session."""

    parsed: ParsedTrace
    span_count: int  # how many spans its turns were built from
    digests: set[int]  # of its spans' messages
    diagnosis: Diagnosis
    encoded_summary: bytes
    session_id: str  # the client's id of the session that it belongs in, or "" if it has none yet
    packed: Sequence[PackedSpan] = ()  # the spans that are still to be stored
    loaded: LoadedTrace | None = None  # None for a trace that is not stored yet, as is `state`
    state: TraceColumns | None = None
    due_at: datetime | None = None
    old_session_pk: int | None = None
    session_pk: int | None = None
    session_texts: Set[int] = frozenset()  # digests of that session's latest messages


def by_key(spans: Iterable[ParsedSpan]) -> SpansByKey:
    """Give each span a key, by which a resent one is recognised. That is its id, but a log record has none.

    So a log record's key is a digest of its span, time and messages, and of how many equal ones precede it.
    """
    keyed: SpansByKey = {}
    logs: dict[bytes, int] = {}
    for span in spans:
        if span.is_log:
            messages = [(each.digest, each.tool_call_id) for each in span.inputs + span.outputs]
            record = jsontext.encode([span.span_id, span.start, messages])
            logs[record] = logs.get(record, 0) + 1
            keyed[digest_of(b"%b%d" % (record, logs[record]))] = span
        else:
            keyed.setdefault(int.from_bytes(bytes.fromhex(span.span_id), signed=True), span)
    return keyed


def existing_ids(source_id: int, trace_ids: Collection[UUID]) -> list[UUID]:
    if not trace_ids:
        return []
    with transaction.atomic():
        prefer_indexes()
        found = prepared.rows(_EXISTING, jsontext.as_text(list(trace_ids)), source_id)
    return [trace_id for (trace_id,) in found]


def look_up(source_id: int, sent: Mapping[UUID, SpansByKey]) -> tuple[bool, dict[UUID, TraceState]]:
    """Returns whether anything was ever erased from the source, and the state of each trace that it has."""
    keys = {trace_id: bulk.array(spans) for trace_id, spans in sent.items()}
    if not (found := prepared.rows(_LOOK_UP, jsontext.as_text(keys), source_id)):
        raise Source.DoesNotExist
    [(has_tombstones, rows)] = found
    return has_tombstones, {UUID(trace_id): TraceState(*state) for trace_id, *state in rows or ()}


def read_again(pks: Collection[int]) -> Iterable[TraceColumns]:
    query = f"SELECT {', '.join(TraceColumns._fields)} FROM autopop_trace WHERE id = ANY(%s::bigint[])"
    return map(TraceColumns._make, prepared.rows(query, bulk.array(pks)))


def append(
    source_id: int, new: Mapping[UUID, SpansByKey], *, now: datetime, due: Mapping[UUID, datetime]
) -> dict[UUID, int]:
    """Add spans to their traces, creating any trace that is new. Returns the traces' primary keys."""
    packer, traces, records = Packer(), [], []
    for trace_id, spans in new.items():
        traces.append(
            {
                "source_id": source_id,
                "trace_id": trace_id,
                "has_root": any(map(is_root, spans.values())),
                "span_count": len(spans),
                "received_at": now,
                "due_at": due[trace_id],
                "named_session": next((span.session_id for span in spans.values() if span.session_id), ""),
                "named_user": next((span.user for span in spans.values() if span.user), ""),
            }
        )
        for key, data, refs in starmap(packer.pack, spans.items()):
            records.append({"trace_id": trace_id, "key": key, "data": data, "refs": packer.keep(refs)})
    pks = dict(prepared.rows(_APPEND, jsontext.as_text(traces), jsontext.as_text(records)))
    packer.save_texts(source_id)
    return pks


def as_incoming_session(trace_id: UUID, named: ParsedSpan | ParsedTrace) -> tombstones.IncomingSession:
    """What to compare with the source's tombstones, to find out whether the conversation was erased."""
    session_id = named.session_id or trace_id.hex
    return tombstones.IncomingSession(session_id, named.user, to_datetime(named.start), trace_id)


def is_root(span: ParsedSpan) -> bool:
    return not span.parent_id and not span.is_log


def load(source_id: int, wanted: Sequence[TraceRef]) -> list[LoadedTrace]:
    """Read the traces' spans, with the text of every message. A trace that was deleted is left out."""
    if not wanted:
        return []
    pks = [ref.pk for ref in wanted]
    records = prepared.rows(_SPANS, bulk.array(pks))
    unpacker = Unpacker(texts.load(source_id, {each for *_, refs in records for each in refs or ()}))
    spans: dict[int, SpansByKey] = defaultdict(dict)
    for pk, key, data, _ in records:
        spans[pk][key] = unpacker.unpack(data)
    if in_messages := {message.digest for message in unpacker.without_text}:
        sessions = Trace.objects.filter(pk__among=pks).exclude(session=None).values_list("session", flat=True)
        contents = find_texts(source_id, set(sessions), in_messages)
        for message in unpacker.without_text:
            message.content = contents[message.digest]
    return [LoadedTrace(ref, spans[ref.pk], in_messages) for ref in wanted if ref.pk in spans]


def spans_of(source_id: int, pk: int, trace_id: UUID) -> list[ParsedSpan]:
    return [span for trace in load(source_id, [TraceRef(pk, trace_id, 0)]) for span in trace.spans.values()]


def find_texts(source_id: int, session_pks: Collection[int], digests: set[int]) -> dict[int, str]:
    """The texts with these digests, looked for among shared texts and then in the sessions' messages."""
    contents = texts.load(source_id, digests)
    if lacking := digests - contents.keys():
        own = Message.objects.filter(session_id__among=session_pks, digest__among=lacking)
        contents.update((digest, text) for digest, text in own.values_list("digest", "own_content") if text)
    return contents


def last_of_sessions(positions: Mapping[int, int | None]) -> dict[int, list[SessionTrace]]:
    """For each session, its traces from the given position on. For None, those of its last turn."""
    traces: dict[int, list[SessionTrace]] = {pk: [] for pk in positions}
    if positions:
        found = prepared.rows(_LAST_TRACES, list(positions), list(positions.values()))
        for session_pk, trace_id, summary, *place in found:
            traces[session_pk].append(SessionTrace(trace_id, stored_turns.decode(summary), *place))
    return traces


def delete_sessionless(source_id: int, traces: QuerySet[Trace]) -> None:
    """Delete traces that have no session, with their spans and texts. The caller locks the source."""
    spans = Span.objects.filter(trace__in=traces)
    with texts.releasing(source_id, spans=spans, messages=Message.objects.none()):
        traces.delete()


def delete_spans(source_id: int, spans: QuerySet[Span]) -> None:
    with texts.releasing(source_id, spans=spans, messages=Message.objects.none()):
        spans.delete()
