"""JSON in and out. What `parse` returns is safe to store in Postgres."""

import re
from typing import Any

import msgspec

from autopop import limits

encode = msgspec.json.encode
decode = msgspec.json.decode
encode_sorted = msgspec.json.Encoder(order="sorted").encode

_MAY_BE_UNSTORABLE = re.compile(rb"\\u(?:0000|[dD][89a-fA-F])")
# Escaped backslashes and whole surrogate pairs are matched too, so that the scan steps over them.
_ESCAPES = re.compile(rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(?P<unstorable>u0000|u[dD][89a-fA-F]..))")


class JsonError(ValueError):
    pass


def parse(data: bytes) -> Any:
    """Read JSON from outside. NUL and lone surrogates, which Postgres refuses, become U+FFFD."""
    try:
        value = decode(mended(data))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise JsonError(f"This is not valid JSON in UTF-8: {error}.") from None
    except RecursionError:
        raise _too_deep() from None
    # A small document with few brackets cannot be too deep, and counting them is far quicker than a walk.
    if len(data) > 100_000 or data.count(b"{") + data.count(b"[") > limits.MAX_JSON_DEPTH:
        _check_shape(value)
    return value


def mended(data: bytes) -> bytes:
    """JSON text without a byte-order mark, NUL or lone surrogates."""
    if b"\\" in data and _MAY_BE_UNSTORABLE.search(data):
        data = _ESCAPES.sub(lambda match: rb"\ufffd" if match["unstorable"] else match[0], data)
    return data.removeprefix(b"\xef\xbb\xbf")


def parse_if_json(text: str) -> Any:
    try:
        return parse(text.encode())
    except JsonError:
        return text


def storable(text: str) -> str:
    """The text without NUL and lone surrogates."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else encode(value).decode()


def _check_shape(value: Any) -> None:
    level: list[Any] = [[value]]
    objects = 0
    for _ in range(limits.MAX_JSON_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
        if (objects := objects + len(level)) > limits.MAX_JSON_OBJECTS:
            raise JsonError(
                f"The JSON has over {limits.MAX_JSON_OBJECTS:,} objects and lists "
                "(AUTOPOP_MAX_JSON_OBJECTS). Send it in smaller batches."
            )
    raise _too_deep()


def _too_deep() -> JsonError:
    return JsonError(
        f"The JSON is nested more than {limits.MAX_JSON_DEPTH} levels deep (AUTOPOP_MAX_JSON_DEPTH)."
    )


def are_equal(one: Any, other: Any) -> bool:
    """As `==`, to which 1 and 1.0 are equal, except that true and false are not numbers."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(are_equal(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(are_equal, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
