"""Splits a request into its resources and their spans or log records, each still encoded.

So one bad span can fail alone, and millions of tiny ones are refused before they take up memory.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from autopop import limits
from autopop.errors import OverLimit
from autopop.text import jsontext

Group = tuple[Any, list[tuple[Any, list[Any]]]]  # a resource, and its scopes with their records

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5


class Budget:
    """What one request may still hold."""

    def __init__(self) -> None:
        self.records = limits.MAX_OTLP_SPANS
        self.values = limits.MAX_OTLP_VALUES

    def spend(self, *, records: int = 0, values: int = 0) -> None:
        self.records -= records
        self.values -= values
        if self.records < 0:
            raise _over(f"{limits.MAX_OTLP_SPANS:,} spans or log records", "MAX_OTLP_SPANS")
        if self.values < 0:
            raise _over(f"{limits.MAX_OTLP_VALUES:,} attributes, events and other values", "MAX_OTLP_VALUES")


def _over(what: str, limit: str) -> OverLimit:
    return OverLimit(f"The request holds over {what}. Send smaller batches.", limit=limit)


def split_json(body: bytes, envelope: Any, budget: Budget) -> list[Group]:
    if _json_values(body) > budget.values:  # a quick overestimate, as it counts within strings too
        Budget().spend(values=_json_values(_JSON_STRING.sub(b"", body)))
    groups = []
    for each in msgspec.json.decode(jsontext.mended(body), type=envelope).items or ():
        scopes = [(scope.scope, scope.items or []) for scope in each.items or ()]
        budget.spend(records=sum(len(records) for _, records in scopes) or 1)
        groups.append((each.resource, scopes))
    return groups


def _json_values(text: bytes) -> int:
    return text.count(b",") + text.count(b"[")


def split_protobuf(body: bytes, budget: Budget) -> list[Group]:
    """Traces and logs number these fields alike."""
    groups = []
    for number, group in _fields(memoryview(body), budget):
        if number != 1:
            continue
        resource, scopes = b"", []
        for part, content in _fields(group, budget):
            if part == 1:
                resource = bytes(content)
            elif part == 2:
                scopes.append(_split_scope(content, budget))
        budget.spend(records=0 if any(records for _, records in scopes) else 1)
        groups.append((resource, scopes))
    return groups


def _split_scope(data: memoryview, budget: Budget) -> tuple[bytes, list[memoryview]]:
    scope, records = b"", []
    for field, content in _fields(data, budget):
        if field == 1:
            scope = bytes(content)
        elif field == 2:
            budget.spend(records=1)
            records.append(content)
    return scope, records


def parse_protobuf(kind: Any, data: bytes | memoryview) -> Any:
    # An empty value takes two bytes here and dozens once parsed, so a large message is counted first.
    if len(data) > 2 * limits.MAX_OTLP_VALUES:
        budget, waiting = Budget(), [(kind.DESCRIPTOR, memoryview(data))]
        while waiting:
            descriptor, message = waiting.pop()
            for number, content in _fields(message, budget):
                if (field := descriptor.fields_by_number.get(number)) and field.message_type:
                    waiting.append((field.message_type, content))
    return kind.FromString(data)


def _fields(data: memoryview, budget: Budget) -> Iterator[tuple[int, memoryview]]:
    """The number and content of each field of a protobuf message that is not a plain number."""
    at = 0
    while at < len(data):
        budget.spend(values=1)
        tag, at = _varint(data, at)
        form, size = tag & 7, 0
        if tag < 8 or form not in (_VARINT, _FIXED_64, _SIZED, _FIXED_32):
            raise DecodeError("a field has no valid tag")
        if form == _SIZED:
            size, at = _varint(data, at)
        elif form == _VARINT:
            _, at = _varint(data, at)
        else:
            size = 8 if form == _FIXED_64 else 4
        if (at := at + size) > len(data):
            raise DecodeError("it is cut off")
        if form == _SIZED:
            yield tag >> 3, data[at - size : at]


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, at + index + 1
    raise DecodeError("a number is cut off")
