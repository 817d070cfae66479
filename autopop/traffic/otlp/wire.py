"""Reads an OTLP request, in protobuf or JSON, into spans that are safe to store."""

import base64
import math
import re
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from autopop.traffic.otlp import envelopes, json_messages
from autopop.traffic.otlp.spans import Attributes, Event, RawSpan

Signal = Literal["traces", "logs"]

MAX_DEPTH = 32
MAX_SCOPE_LENGTH = 200
TOO_DEEP = "[nested too deeply]"
EARLIEST, LATEST = 946_684_800 * 10**9, 4_102_444_800 * 10**9  # the years 2000 and 2100

_ENVELOPES = {
    "traces": json_messages.envelope("resourceSpans", "scopeSpans", "spans"),
    "logs": json_messages.envelope("resourceLogs", "scopeLogs", "logRecords"),
}
_KINDS: dict[str, tuple[Any, msgspec.json.Decoder[Any]]] = {
    "traces": (trace_pb2.Span, msgspec.json.Decoder(json_messages.Span)),
    "logs": (logs_pb2.LogRecord, msgspec.json.Decoder(json_messages.LogRecord)),
    "scope": (common_pb2.InstrumentationScope, msgspec.json.Decoder(json_messages.Scope | None)),
    "resource": (resource_pb2.Resource, msgspec.json.Decoder(json_messages.Resource | None)),
}
_HEX = re.compile("[0-9a-f]*")
_UNREADABLE = (DecodeError, msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class BadData(ValueError):
    """A request, or one span of it, that cannot be read."""


@dataclass
class Batch:
    groups: list[tuple[Attributes, list[RawSpan]]] = field(default_factory=list)  # resources, and their spans
    rejected: Counter[str] = field(default_factory=Counter)  # how many, by reason


def read(body: bytes, signal: Signal, *, is_json: bool) -> Batch:
    reader, batch = _Reader(is_json), Batch()
    convert = reader.span if signal == "traces" else reader.log
    for encoded, scopes in reader.split(body, signal):
        try:
            found = reader.parse("resource", encoded)
        except BadData as error:
            batch.rejected[f"Its resource is at fault. {error}"] += sum(len(records) for _, records in scopes)
            continue
        resource, spans = reader.attributes(found and found.attributes), []
        for scope, records in scopes:
            name = reader.scope_name(scope) if records else ""
            for record in records:
                try:
                    if span := convert(reader.parse(signal, record), resource):
                        span.scope = name
                        spans.append(span)
                except BadData as error:
                    batch.rejected[str(error)] += 1
        batch.groups.append((resource, spans))
    return batch


class _Reader:
    """Its records are protobuf's messages or those of `json_messages`, which look alike."""

    def __init__(self, is_json: bool) -> None:
        self.is_json = is_json
        self.budget = envelopes.Budget()
        self.now = time.time_ns()

    def split(self, body: bytes, signal: Signal) -> list[envelopes.Group]:
        try:
            if self.is_json:
                return envelopes.split_json(body or b"{}", _ENVELOPES[signal], self.budget)
            return envelopes.split_protobuf(body, self.budget)
        except _UNREADABLE as error:
            cure = "Check that Content-Type and Content-Encoding describe the body."
            raise BadData(f"{self.describe(error)} {cure}") from None

    def parse(self, kind: str, data: Any) -> Any:
        message, decoder = _KINDS[kind]
        try:
            return decoder.decode(data) if self.is_json else envelopes.parse_protobuf(message, data)
        except _UNREADABLE as error:
            raise BadData(self.describe(error)) from None

    def scope_name(self, data: Any) -> str:
        """It only chooses advice, so one that cannot be read is no reason to reject its spans."""
        try:
            scope = self.parse("scope", data)
        except BadData:
            return ""
        return _text(scope and scope.name)[:MAX_SCOPE_LENGTH]

    def describe(self, error: Exception) -> str:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:300]
        return f"It is not valid OTLP in {'JSON' if self.is_json else 'protobuf'}: {cause}."

    def span(self, record: Any, resource: Attributes) -> RawSpan:
        end = _time(record.end_time_unix_nano)
        start = _time(record.start_time_unix_nano) or end or self.now
        events = []
        if found := record.events:
            self.budget.spend(values=len(found))
            events = [
                Event(_text(each.name), _time(each.time_unix_nano) or start, self.attributes(each.attributes))
                for each in found
            ]
        status = record.status
        has_failed = status is not None and status.code in (2, "2", "STATUS_CODE_ERROR")
        parent_id, dropped = record.parent_span_id, record.dropped_attributes_count
        return RawSpan(
            _id(record.trace_id, "trace id", 32),
            _id(record.span_id, "span id", 16),
            _id(parent_id, "parent span id", 16, is_needed=False) if parent_id else "",
            _text(record.name),
            start,
            max(start, end),
            self.attributes(record.attributes),
            resource,
            events,
            (_text(status.message) or _cause(events)) if has_failed else "",
            _integer(dropped) if dropped else 0,
        )

    def log(self, record: Any, resource: Attributes) -> RawSpan | None:
        attributes = self.attributes(record.attributes)
        name = _text(record.event_name) or str(attributes.get("event.name") or "")
        is_needed = name.startswith("gen_ai.")
        trace_id = _id(record.trace_id, "trace id", 32, is_needed=is_needed)
        span_id = _id(record.span_id, "span id", 16, is_needed=is_needed)
        if not (trace_id and span_id):
            return None  # an ordinary line of the app's log
        at = _time(record.time_unix_nano) or _time(record.observed_time_unix_nano) or self.now
        return RawSpan(
            trace_id=trace_id,
            span_id=span_id,
            parent_id="",
            name=name,
            start=at,
            end=at,
            attributes={},
            resource=resource,
            events=[Event(name, at, attributes, self.value(record.body, 0))],
            dropped_attributes=_integer(record.dropped_attributes_count),
            is_log=True,
        )

    def attributes(self, pairs: Any, depth: int = 0) -> Attributes:
        if not pairs:
            return {}
        self.budget.spend(values=len(pairs))
        attributes = {}
        for pair in pairs:
            # Most values are plain text, which this reads in half the time.
            key, value = pair.key, pair.value
            text = value and value.string_value
            if text and key and "\0" not in text and "\0" not in key:
                attributes[key] = text
            else:
                attributes[_text(key)] = self.value(value, depth)
        return attributes

    def value(self, value: Any, depth: int) -> Any:
        match None if value is None else value.WhichOneof("value"):
            case "string_value":
                return _text(value.string_value)
            case "int_value":
                number = value.int_value
                if type(number) is int and not self.is_json:
                    return number
                return _integer(number) or (0 if number in (0, "0") else str(number))
            case "double_value":
                return _double(value.double_value)
            case "bool_value":
                return value.bool_value
            case "bytes_value":  # as in JSON
                return value.bytes_value if self.is_json else base64.b64encode(value.bytes_value).decode()
            case "array_value" | "kvlist_value" if depth >= MAX_DEPTH:
                return TOO_DEEP
            case "array_value":
                items = value.array_value.values or ()
                self.budget.spend(values=len(items))
                return [self.value(item, depth + 1) for item in items]
            case "kvlist_value":
                return self.attributes(value.kvlist_value.values, depth + 1)
        return None


def _text(text: str | None) -> str:
    return text.replace("\0", "\ufffd") if text else ""


def _id(given: bytes | str | None, noun: str, digits: int, *, is_needed: bool = True) -> str:
    if type(given) is bytes and 2 * len(given) == digits and any(given):
        return given.hex()
    text = given.hex() if isinstance(given, bytes) else (given or "").lower()
    if not text.strip("0"):
        if is_needed:
            raise BadData(f"It has no {noun}.")
        return ""
    if len(text) != digits or not _HEX.fullmatch(text):
        raise BadData(f"Its {noun} must be {digits // 2} bytes: in JSON {digits} hex digits, not base64.")
    return text


def _integer(number: json_messages.Number) -> int:
    """Zero for whatever is no 64-bit integer."""
    try:
        whole = int(number or 0)
    except ValueError:
        return 0
    return whole if -(2**63) <= whole < 2**63 else 0


def _double(number: int | float | str) -> float | str:
    """JSON has no NaN or infinity, so they become the words that OTLP's JSON has for them."""
    with suppress(ValueError, OverflowError):
        if math.isfinite(number := float(number)):
            return number
        return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    return str(number)


def _time(number: json_messages.Number) -> int:
    """Nanoseconds, also from a sender that counts in a larger unit. Zero if it is missing or absurd."""
    if type(number) is int and EARLIEST <= number < LATEST:
        return number
    given = _integer(number)
    for scale in (1, 10**3, 10**6, 10**9):
        if EARLIEST <= given * scale < LATEST:
            return given * scale
    return 0


def _cause(events: list[Event]) -> str:
    for event in reversed(events):
        said = event.attributes.get("exception.message") or event.attributes.get("exception.type")
        if said:
            return str(said)
    return "The span failed."
