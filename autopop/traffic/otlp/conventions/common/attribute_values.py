"""Converts attributes' values, which may be of any type whatever their convention says."""

import hashlib
from typing import Any

from autopop import limits
from autopop.text import jsontext
from autopop.traffic.otlp.spans import Attributes

MAX_TAGS = 1000


def parsed(value: Any) -> Any:
    """The value that a JSON string holds. Anything else stays as it is."""
    if isinstance(value, str) and value[:20].lstrip().startswith(("[", "{", '"')):
        return jsontext.parse_if_json(value)
    return value


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value := parsed(value), dict) else {}


def identifier(value: Any) -> str:
    """A value as an id. One that is too long is cut and ends in a hash, so different ids stay different."""
    text = str(value) if type(value) in (str, int) else ""
    if len(text) <= limits.MAX_ID_LENGTH:
        return text
    return f"{text[: limits.MAX_ID_LENGTH - 17]}~{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def count(value: Any) -> int | None:
    if type(value) is int:
        return value if 0 <= value < 2**40 else None
    if isinstance(value, str) and value.isdecimal() and len(value) < 16:
        return int(value)
    return int(value) if type(value) is float and 0 <= value < 2**40 else None


def with_prefix(attributes: Attributes, prefix: str) -> Attributes:
    return {key[len(prefix) :]: value for key, value in attributes.items() if key.startswith(prefix)}


def indexed(attributes: Attributes, prefix: str) -> list[Attributes]:
    """The list that was flattened into keys of the form PREFIX + `N.name`."""
    items: dict[int, Attributes] = {}
    for key, value in with_prefix(attributes, prefix).items():
        index, _, name = key.partition(".")
        if (number := count(index)) is not None:
            items.setdefault(number, {})[name] = value
    return [items[number] for number in sorted(items)]
