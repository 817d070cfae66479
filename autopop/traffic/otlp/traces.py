"""Stored traces. Their messages are kept without text, which a digest finds in the session's messages."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec
from django.db.models import F, QuerySet, TextField
from django.db.models.functions import Cast
from msgspec.structs import replace

from autopop import jsontext, limits
from autopop.errors import OverLimit
from autopop.models import Message, Trace
from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.otlp.turns import TraceSummary, summarise

Texts = dict[int, str]

_read_spans = msgspec.json.Decoder(list[ParsedSpan]).decode
_read_summary = msgspec.json.Decoder(TraceSummary).decode


@dataclass(slots=True, eq=False)
class OpenTrace:
    trace_id: UUID
    pk: int | None = None
    session_pk: int | None = None
    session_id: str = ""  # its external id, once the trace has a place
    due_at: datetime | None = None
    spans: list[ParsedSpan] = field(default_factory=list)
    texts: Texts = field(default_factory=dict)
    summary: TraceSummary = field(init=False)

    def add(self, readings: Iterable[ParsedSpan]) -> list[ParsedSpan]:
        """Take those that it does not have yet, and return them."""
        had = dict(_keyed(self.spans)) if self.spans else {}
        new = [reading for key, reading in _keyed(readings) if had.setdefault(key, reading) is reading]
        self.spans += new
        if len(self.spans) > limits.MAX_TRACE_SPANS:
            raise OverLimit(f"The trace has over {limits.MAX_TRACE_SPANS:,} spans.", limit="MAX_TRACE_SPANS")
        return new

    def derive(self) -> None:
        """Summarise the spans, and move all their text into `texts`."""
        self.summary = summarise(self.spans)
        self.texts = {}
        for exchange in self.summary.exchanges:
            exchange.messages = self._without_text(exchange.messages)
            exchange.history = self._without_text(exchange.history)
            exchange.system = self._without_text(exchange.system)
        self.spans = [
            replace(span, inputs=self._without_text(span.inputs), outputs=self._without_text(span.outputs))
            for span in self.spans
        ]

    def _without_text(self, messages: list[ParsedMessage]) -> list[ParsedMessage]:
        for said in messages:
            if said.content:
                self.texts[said.digest] = said.content
        return [replace(said, content="") for said in messages]


def load(traces: QuerySet[Trace]) -> list[OpenTrace]:
    """With their spans, whose text `fill_in` brings back."""
    columns = (
        "trace_id",
        "pk",
        "session",
        "session__external_id",
        "due_at",
        Cast("spans", TextField()),
        "texts",
    )
    return [
        OpenTrace(trace_id, pk, session_pk, session_id or "", due_at, _read_spans(spans), _texts(texts))
        for trace_id, pk, session_pk, session_id, due_at, spans, texts in traces.values_list(*columns)
    ]


def fill_in(traces: Sequence[OpenTrace]) -> None:
    bare = [(trace, said) for trace in traces for span in trace.spans for said in span.inputs + span.outputs]
    bare = [(trace, said) for trace, said in bare if said.size and not said.content]
    elsewhere = [(trace.session_pk, said.digest) for trace, said in bare if said.digest not in trace.texts]
    texts = message_texts({pk for pk, _ in elsewhere if pk}, {digest for _, digest in elsewhere})
    for trace, said in bare:
        said.content = trace.texts.get(said.digest) or texts.get(said.digest, "")


def summaries(session_pks: Iterable[int]) -> Iterator[tuple[int, UUID, TraceSummary]]:
    found = Trace.objects.filter(session_id__among=session_pks, session__isnull=False)
    for session_pk, trace_id, text in found.values_list(
        F("session"), "trace_id", Cast("summary", TextField())
    ):
        yield session_pk, trace_id, _read_summary(text)


def find_texts(session_pks: set[int], digests: set[int]) -> Texts:
    texts = message_texts(session_pks, digests)
    if digests - texts.keys():
        for kept in Trace.objects.filter(session_id__among=session_pks, session__isnull=False).values_list(
            "texts", flat=True
        ):
            texts.update(_texts(kept))
    return texts


def message_texts(session_pks: set[int], digests: set[int]) -> Texts:
    if not session_pks or not digests:
        return {}
    found = Message.objects.filter(session_id__among=session_pks, digest__among=digests)
    return dict(found.values_list("digest", "content"))


def _texts(stored: dict[str, str]) -> Texts:
    return {int(digest): text for digest, text in stored.items()}


def _keyed(readings: Iterable[ParsedSpan]) -> Iterator[tuple[Any, ParsedSpan]]:
    """A span is known by its id, and a log record by its span, time, messages and count among its like."""
    counts: Counter[bytes] = Counter()
    for reading in readings:
        if reading.is_log:
            said = [(each.digest, each.tool_call_id) for each in reading.inputs + reading.outputs]
            counts[key := jsontext.encode([reading.span_id, reading.start, said])] += 1
            yield (key, counts[key]), reading
        else:
            yield reading.span_id, reading
