from typing import Any

from autopop.text import jsontext


def canonical(value: Any) -> bytes:
    """The same for equal JSON values: the order of keys is ignored, and 1 equals 1.0 but not true."""
    return jsontext.encode_sorted(_with_whole_numbers(value))


def _with_whole_numbers(value: Any) -> Any:
    match value:
        case float() if value.is_integer():
            return int(value)
        case list():
            return [_with_whole_numbers(item) for item in value]
        case dict():
            return {key: _with_whole_numbers(item) for key, item in value.items()}
    return value
