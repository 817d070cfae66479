"""Reads a JSON list of messages of which most were sent before, as when an agent resends its history.

Each message's JSON is remembered with what was read from it, so a resent one costs a look-up. The result
depends on that JSON alone, which is why all sources can share the memory.
"""

from typing import Any

import msgspec

from autopop import jsontext, limits
from autopop.traffic.formats import AlreadyRead, read_alone

# In characters. A shorter list is as quick to read again.
SHORTEST_LIST = 2000
# In bytes of JSON, for each process. When it is full it is emptied, and the chats in progress fill it again.
CAPACITY = 16 * limits.MIB
LARGEST_MESSAGE = CAPACITY // 16
_OVERHEAD = 200

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Memory(dict[bytes, Any]):
    size = 0

    def __missing__(self, item: bytes) -> Any:
        value = jsontext.parse(item)
        if (
            len(item) > min(LARGEST_MESSAGE, limits.MAX_TEXT_BYTES // 2)
            or (messages := read_alone(value)) is None
        ):
            return value
        if (size := self.size + len(item) + _OVERHEAD) > CAPACITY:
            self.clear()
            size = len(item)
        self[item] = read = AlreadyRead(message.seal() for message in messages)
        self.size = size
        return read


_memory = _Memory()


def items_of(value: Any) -> list[Any] | None:
    """The items of a long JSON list, for `read_messages`. None if the value is anything else."""
    if not (type(value) is str and len(value) >= SHORTEST_LIST and value.startswith("[")):
        return None
    # Past this many characters it could hold too many items, which the usual way of reading checks.
    if len(value) > 2 * limits.MAX_JSON_OBJECTS and value.count(",") > limits.MAX_JSON_OBJECTS:
        return None
    try:
        return [_memory[bytes(item)] for item in _split(value)]
    except (msgspec.DecodeError, jsontext.JsonError, RecursionError):
        return None
