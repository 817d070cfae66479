"""OTLP's messages as they come in JSON, with the names that protobuf's classes give their fields.

Protobuf's own JSON reader is slow, and would take hex ids for base64. Any field may be null.
"""

from typing import Any

import msgspec

Number = int | float | str | None
KINDS = (
    "string_value",
    "int_value",
    "double_value",
    "bool_value",
    "array_value",
    "kvlist_value",
    "bytes_value",
)


class Message(msgspec.Struct, rename="camel", gc=False):
    pass


class AnyValue(Message):
    string_value: str | None = None
    int_value: Number = None
    double_value: Number = None
    bool_value: bool | None = None
    array_value: "ArrayValue | None" = None
    kvlist_value: "KeyValueList | None" = None
    bytes_value: str | None = None

    def WhichOneof(self, group: str) -> str | None:
        for kind in KINDS:
            if getattr(self, kind) is not None:
                return kind
        return None


class KeyValue(Message):
    key: str | None = None
    value: AnyValue | None = None


class ArrayValue(Message):
    values: list[AnyValue | None] | None = None


class KeyValueList(Message):
    values: list[KeyValue] | None = None


class Resource(Message):
    attributes: list[KeyValue] | None = None


class Scope(Message):
    name: str | None = None


class Event(Resource):
    name: str | None = None
    time_unix_nano: Number = None


class Status(Message):
    code: Number = None
    message: str | None = None


class Record(Resource):
    trace_id: str | None = None
    span_id: str | None = None
    dropped_attributes_count: Number = None


class Span(Record):
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: Number = None
    end_time_unix_nano: Number = None
    events: list[Event] | None = None
    status: Status | None = None


class LogRecord(Record):
    event_name: str | None = None
    time_unix_nano: Number = None
    observed_time_unix_nano: Number = None
    body: AnyValue | None = None


def envelope(resources: str, scopes: str, records: str) -> Any:
    """The type of a request with lists of these names. Records stay unread, so that each can fail alone."""

    def holder(key: str, item: Any, *more: Any) -> Any:
        return msgspec.defstruct(key, [("items", list[item] | None, None), *more], rename={"items": key})

    scope = holder(records, msgspec.Raw, ("scope", msgspec.Raw, msgspec.Raw(b"null")))
    return holder(resources, holder(scopes, scope, ("resource", msgspec.Raw, msgspec.Raw(b"null"))))
