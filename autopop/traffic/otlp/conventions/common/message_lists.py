"""Two quick ways to read a JSON list of messages. Each gives just what `read_messages` would.

A short list of plain texts is decoded straight into messages. A long list is mostly history that was sent
before, so what was read from each item is cached by its JSON, and a resent item costs only a look-up.
That result depends on the JSON alone, which is why all sources can share the cache.
"""

from typing import Any, Literal

import msgspec

from autopop import limits
from autopop.text import jsontext
from autopop.traffic.formats import AlreadyRead, read_alone
from autopop.traffic.messages import ParsedMessage

# In characters. A shorter list is as quick to read again.
SHORTEST_LIST = 2000
# The cache's size in each process, in bytes of JSON. When full it is emptied, and current chats refill it.
CAPACITY = 16 * limits.MIB
LARGEST_MESSAGE = CAPACITY // 16
_OVERHEAD = 200


class _TextPart(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: Literal["text"]
    content: str


class _PlainMessage(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    role: Literal["system", "user", "assistant"]
    parts: tuple[_TextPart]
    finish_reason: str | None = None


_decode_plain = msgspec.json.Decoder(list[_PlainMessage]).decode
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _MessageCache(dict[bytes, Any]):
    size = 0

    def __missing__(self, item: bytes) -> Any:
        value = jsontext.parse(item)
        is_too_long = len(item) > min(LARGEST_MESSAGE, limits.MAX_TEXT_BYTES // 2)
        if is_too_long or (messages := read_alone(value)) is None:
            return value
        if (size := self.size + len(item) + _OVERHEAD) > CAPACITY:
            self.clear()
            size = len(item)
        self[item] = read = AlreadyRead(message.seal() for message in messages)
        self.size = size
        return read


_cache = _MessageCache()


def plain_messages(value: Any) -> list[ParsedMessage] | None:
    """The messages of a short JSON list in which each has one text part. None for any other value."""
    if type(value) is not str or len(value) >= SHORTEST_LIST:
        return None
    try:
        messages = [ParsedMessage(each.role, each.parts[0].content) for each in _decode_plain(value)]
    except msgspec.DecodeError:
        return None
    return None if any("\0" in message.content for message in messages) else messages


def cached_items(value: Any) -> list[Any] | None:
    """The items of a long JSON list, for `read_messages`. None if the value is anything else."""
    if not (type(value) is str and len(value) >= SHORTEST_LIST and value.startswith("[")):
        return None
    # Past this many characters it could hold too many items, which the usual way of reading checks.
    if len(value) > 2 * limits.MAX_JSON_OBJECTS and value.count(",") > limits.MAX_JSON_OBJECTS:
        return None
    try:
        return [_cache[bytes(item)] for item in _split(value)]
    except (msgspec.DecodeError, jsontext.JsonError, RecursionError):
        return None
