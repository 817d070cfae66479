"""OTLP's messages as they come in JSON, with the names that protobuf's classes give their fields.

Protobuf's own JSON reader is slow, and would take hex ids for base64. Any field may be null.
"""

from typing import Any

import msgspec

Number = int | float | str | None


class _Message(msgspec.Struct, rename="camel", gc=False):
    pass


class AnyValue(_Message):
    string_value: str | None = None
    int_value: Number = None
    double_value: Number = None
    bool_value: bool | None = None
    array_value: "ArrayValue | None" = None
    kvlist_value: "KeyValueList | None" = None
    bytes_value: str | None = None

    def WhichOneof(self, group: str) -> str | None:
        """The field that is set. Protobuf's messages have a method of this name."""
        for kind in self.__struct_fields__:
            if getattr(self, kind) is not None:
                return kind
        return None


class KeyValue(_Message):
    key: str | None = None
    value: AnyValue | None = None


class ArrayValue(_Message):
    values: list[AnyValue | None] | None = None


class KeyValueList(_Message):
    values: list[KeyValue] | None = None


class JsonResource(_Message):
    attributes: list[KeyValue] | None = None


class JsonScope(_Message):
    name: str | None = None


class JsonEvent(JsonResource):
    name: str | None = None
    time_unix_nano: Number = None


class JsonStatus(_Message):
    code: Number = None
    message: str | None = None


class _Record(JsonResource):
    trace_id: str | None = None
    span_id: str | None = None
    dropped_attributes_count: Number = None


class JsonSpan(_Record):
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: Number = None
    end_time_unix_nano: Number = None
    events: list[JsonEvent] | None = None
    status: JsonStatus | None = None


class JsonLogRecord(_Record):
    event_name: str | None = None
    time_unix_nano: Number = None
    observed_time_unix_nano: Number = None
    body: AnyValue | None = None


def _request_type(resources: str, scopes: str, records: str) -> Any:
    """The type of a request whose nested lists have these keys. The innermost records stay encoded."""

    def holder(key: str, item: Any, *more: Any) -> Any:
        return msgspec.defstruct(key, [("items", list[item] | None, None), *more], rename={"items": key})

    scope = holder(records, msgspec.Raw, ("scope", msgspec.Raw, msgspec.Raw(b"null")))
    return holder(resources, holder(scopes, scope, ("resource", msgspec.Raw, msgspec.Raw(b"null"))))


REQUESTS = {
    "traces": _request_type("resourceSpans", "scopeSpans", "spans"),
    "logs": _request_type("resourceLogs", "scopeLogs", "logRecords"),
}
