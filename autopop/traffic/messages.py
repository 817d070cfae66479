"""The one form that every message is parsed into, whichever way and in whichever format it came."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from itertools import pairwise
from typing import Any, cast

import msgspec

from autopop import limits
from autopop.errors import OverLimit
from autopop.text import jsontext
from autopop.traffic.records import MessageRecord, Role

_BLANK_RECORD = cast(
    MessageRecord,
    dict.fromkeys(sorted(MessageRecord.__required_keys__ - {"id"})) | {"tools": [], "is_open": False},
)


class ParsedMessage(msgspec.Struct, omit_defaults=True, gc=False):
    role: Role
    content: str = ""
    tool_calls: list[dict[str, Any]] = []  # `tool_call` makes each of these.
    tool_call_id: str = ""
    name: str = ""
    error: str = ""

    id: str = ""
    created_at: datetime | None = None
    model: str = ""
    tokens: int | None = None  # This counts input and output together.
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    latency_ms: float | None = None
    tags: list[str] = []
    metadata: dict[str, Any] | None = None
    context: Any = None

    # `seal` sets these two from the role, content and tool calls.
    digest: int = 0
    size: int = 0

    def seal(self) -> "ParsedMessage":
        """Compute the digest and size. The role, content and tool calls must not change afterwards."""
        compared = f"{self.role}\0{self.content}".encode()
        if self.tool_calls:
            # Call ids and the spelling of the arguments vary between copies of one message.
            functions = [call["function"] for call in self.tool_calls]
            made = [(each["name"], jsontext.parse_if_json(each["arguments"])) for each in functions]
            compared += b"\0" + jsontext.encode_sorted(made)
        self.digest, self.size = digest_of(compared), len(compared) - len(self.role) - 1
        return self

    def as_record(self) -> MessageRecord:
        """The columns of a stored message that do not depend on its place in the session."""
        size = self.size if self.digest else self.seal().size
        if self.context or self.metadata or self.error or self.tags:
            size += len(jsontext.encode([self.context, self.metadata, self.error, self.tags]))
        if size > limits.MAX_TEXT_BYTES:
            problem = f"A {self.role} message has {size:,} bytes, more than {limits.MAX_TEXT_BYTES:,}."
            raise OverLimit(problem, limit="MAX_TEXT_BYTES")
        # Copying a blank record takes a fraction of the time that it takes to build one.
        record = _BLANK_RECORD.copy()
        record["digest"], record["size"], record["role"] = self.digest, size, self.role
        record["own_content"], record["external_id"], record["name"] = self.content, self.id, self.name
        record["created_at"], record["model"] = self.created_at, self.model
        record["tokens"], record["cost"], record["latency_ms"] = self.tokens, self.cost, self.latency_ms
        record["input_tokens"], record["output_tokens"] = self.input_tokens, self.output_tokens
        record["tool_call_id"], record["error"], record["tags"] = self.tool_call_id, self.error, self.tags
        record["metadata"], record["context"] = self.metadata or None, self.context
        if self.tool_calls:
            record["tool_calls"] = self.tool_calls
            record["tools"] = [call["function"]["name"] for call in self.tool_calls]
        return record


def turn_starts(roles: Iterable[Role], *, after: Role | None = None) -> list[int]:
    """The indexes at which turns start: each user message that does not follow another.

    System messages are passed over. `after` is the role of the last other message before these.
    """
    starts = []
    for index, role in enumerate(roles):
        if role == "user" and after != "user":
            starts.append(index)
        if role != "system":
            after = role
    return starts


def split_turns(messages: Iterable[ParsedMessage]) -> list[list[ParsedMessage]]:
    """The turns, without system messages. Anything before the first question counts as a turn too."""
    dialogue = [message for message in messages if message.role != "system"]
    bounds = [0, *turn_starts([message.role for message in dialogue]), len(dialogue)]
    return [dialogue[start:end] for start, end in pairwise(bounds) if start < end]


def tool_call(call_id: str | None, name: str, arguments: Any) -> dict[str, Any]:
    """Build a tool call in OpenAI's chat format."""
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": name, "arguments": jsontext.as_text(arguments)},
    }


def digest_of(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)
