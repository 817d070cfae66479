"""The stored form of a span (`Span.data`), which takes the same room however much history the span resends.

A message's text is replaced by its digest, and stored once as a `Text`. A list of more than four messages is
cut into blocks, which are stored once in the same way, and a long list of blocks is cut again. A block ends
at a message whose digest divides by four, so the same messages give the same blocks wherever they stand.
Here the digests of c, e and g divide by four:

    span 1 sends  a b c d e f       and stores  [abc] [de] f
    span 2 sends  a b c d e f g h   and stores  [abc] [de] [fg] h    of which only [fg] is new
    span 3 sends    b c d e f g h   and stores  [bc] [de] [fg] h     of which only [bc] is new

A trace that arrives whole stores no copy of a text that its session's messages hold. Its blocks can then be
read only with that session's messages, so their digests cover the session's id too.

A `ParsedMessage` is stored with its field names. To rename one, keep the old with `msgspec.field(name=...)`.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from autopop.text import jsontext
from autopop.traffic import texts
from autopop.traffic.messages import ParsedMessage, digest_of
from autopop.traffic.otlp.spans import ParsedSpan

AVERAGE_BLOCK, LONGEST_BLOCK = 4, 16

T = TypeVar("T")
Item = ParsedMessage | int  # a number is the digest of a block


def encode(value: object) -> bytes:
    try:
        return _encode(value)
    except OverflowError:
        return _encode(_with_long_numbers(msgspec.to_builtins(value, builtin_types=[datetime])))


def decoder(kind: type[T]) -> Callable[[bytes], T]:
    return msgspec.msgpack.Decoder(kind, ext_hook=lambda _, digits: int(bytes(digits))).decode


def _with_long_numbers(value: Any) -> Any:
    """MessagePack has no integer past 64 bits, though JSON has. Those become an extension of their digits."""
    match value:
        case int() if not -(2**63) <= value < 2**64:
            return msgspec.msgpack.Ext(0, b"%d" % value)
        case dict():
            return {key: _with_long_numbers(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_with_long_numbers, value))
    return value


_digest = attrgetter("digest")
# Everything that a convention can set on a message. The digest stands for its role and text.
_identity = attrgetter("digest", "tool_calls", "tool_call_id", "name", "error")
_encode = msgspec.msgpack.Encoder().encode
_decode_span = decoder(tuple[ParsedSpan, list[Item], list[Item]])
_decode_block = msgspec.json.Decoder(list[Item]).decode


class PackedSpan(NamedTuple):
    key: int
    data: bytes
    refs: list[int]


def is_shareable(message: ParsedMessage) -> bool:
    """Whether its text is long enough to share, and is all that its digest covers apart from the role."""
    return message.size >= texts.SHORTEST_SHARED and not message.tool_calls


class Packer:
    """Packs the spans of one request, and stores the texts and blocks that they need."""

    def __init__(self) -> None:
        self._contents: dict[int, str] = {}
        self._blocks: dict[int, Sequence[Item]] = {}
        self._kept: list[tuple[list[int], Container[int]]] = []

    def pack(self, key: int, span: ParsedSpan, *, session_id: str = "") -> PackedSpan:
        refs: list[int] = []
        inputs = self._without_texts(self._in_blocks(span.inputs, session_id), refs)
        outputs = self._without_texts(self._in_blocks(span.outputs, session_id), refs)
        return PackedSpan(key, encode((replace(span, inputs=[], outputs=[]), inputs, outputs)), refs)

    def keep(self, refs: list[int], *, in_messages: Container[int] = ()) -> list[int] | None:
        """Mark a packed span as one to be stored. Returns its `refs`, less the texts that messages hold."""
        if needed := [digest for digest in refs if digest not in in_messages]:
            self._kept.append((needed, in_messages))
        return needed or None

    def save_texts(self, source_id: int) -> None:
        """Store the texts and blocks of the kept spans. A block that is stored already has its texts too."""
        if not self._kept:
            return
        records = []
        done = texts.stored(source_id, {*self._blocks, *(ref for refs, _ in self._kept for ref in refs)})
        for refs, in_messages in self._kept:
            waiting = list(refs)
            while waiting:
                if (digest := waiting.pop()) in done:
                    continue
                done.add(digest)
                inner: list[int] = []
                if digest in self._blocks:
                    content = jsontext.as_text(self._without_texts(self._blocks[digest], inner))
                    inner = [ref for ref in inner if ref not in in_messages]
                else:
                    content = self._contents[digest]
                records.append((digest, content, inner))
                waiting += inner
        texts.save(source_id, records)

    def _in_blocks(self, messages: list[ParsedMessage], session_id: str) -> Sequence[Item]:
        if len(messages) <= AVERAGE_BLOCK:
            return messages
        # A system prompt may change with each call, which must not change the blocks after it.
        start = int(messages[0].role == "system")
        rest = messages[start:]
        digests = list(map(_digest, rest))
        return [*messages[:start], *self._cut(rest, digests, list(map(_identity, rest)), session_id)]

    def _cut(
        self, items: Sequence[Item], digests: list[int], identities: Sequence[object], session_id: str
    ) -> Sequence[Item]:
        if len(items) <= AVERAGE_BLOCK:
            return items
        blocks, start = [], 0
        for end, digest in enumerate(digests, 1):
            if (digest % AVERAGE_BLOCK == 0 and end - start > 1) or end - start == LONGEST_BLOCK:
                blocks.append(digest_of(_encode((session_id, identities[start:end]))))
                self._blocks[blocks[-1]], start = items[start:end], end
        return [*self._cut(blocks, blocks, blocks, session_id), *items[start:]]

    def _without_texts(self, items: Sequence[Item], refs: list[int]) -> list[Item]:
        """Take long texts out of the items, and add to `refs` the digest of each text and block left out."""
        packed = []
        for item in items:
            if isinstance(item, int):
                refs.append(item)
            elif is_shareable(item):
                self._contents[item.digest] = item.content
                refs.append(item.digest)
                item = replace(item, content="")
            elif item.size >= texts.SHORTEST_SHARED:
                # A long tool call is stored whole, as a block of one message.
                block = jsontext.encode([item])
                item = digest_of(block)
                self._contents[item] = block.decode()
                refs.append(item)
            packed.append(item)
        return packed


class Unpacker:
    """Reads stored spans back, given every text that they refer to."""

    def __init__(self, contents: Mapping[int, str]) -> None:
        self._contents = contents
        self._blocks: dict[int, list[ParsedMessage]] = {}
        self._messages: dict[int, ParsedMessage] = {}
        self.without_text: list[ParsedMessage] = []  # The caller finds these texts in the session's messages.

    def unpack(self, data: bytes) -> ParsedSpan:
        span, inputs, outputs = _decode_span(data)
        span.inputs, span.outputs = self._expand(inputs), self._expand(outputs)
        return span

    def _expand(self, items: list[Item]) -> list[ParsedMessage]:
        messages = []
        for item in items:
            if isinstance(item, int):
                if item not in self._blocks:
                    self._blocks[item] = self._expand(_decode_block(self._contents[item]))
                messages += self._blocks[item]
            else:
                messages.append(self._with_text(item))
        return messages

    def _with_text(self, message: ParsedMessage) -> ParsedMessage:
        if not message.content and is_shareable(message):
            message.content = self._contents.get(message.digest, "")
            if not message.content:
                self.without_text.append(message)
        # Equal messages become one object, which makes it quick to compare resent histories.
        first = self._messages.setdefault(message.digest, message)
        return first if first == message else message
