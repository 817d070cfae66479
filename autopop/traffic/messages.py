"""A message, whatever form it came in."""

import hashlib
from datetime import datetime
from typing import Any, Literal

import msgspec

from autopop import jsontext, limits
from autopop.bulk import Record
from autopop.errors import OverLimit

Role = Literal["system", "user", "assistant", "tool"]


class ParsedMessage(msgspec.Struct, omit_defaults=True, gc=False):
    role: Role
    content: str = ""
    tool_calls: list[dict[str, Any]] = []  # each made by `tool_call`
    tool_call_id: str = ""
    name: str = ""
    error: str = ""

    id: str = ""
    created_at: datetime | None = None
    model: str = ""
    tokens: int | None = None  # input and output together
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    latency_ms: float | None = None
    tags: list[str] = []
    metadata: dict[str, Any] | None = None
    context: Any = None

    # Of the role, content and tool calls, once `seal` has measured them.
    digest: int = 0
    size: int = 0

    def seal(self) -> "ParsedMessage":
        compared = f"{self.role}\0{self.content}".encode()
        if self.tool_calls:
            # Call ids and the spelling of the arguments vary between copies of one message.
            functions = [call["function"] for call in self.tool_calls]
            made = [(each["name"], jsontext.parse_if_json(each["arguments"])) for each in functions]
            compared += b"\0" + jsontext.encode_sorted(made)
        self.digest, self.size = digest_of(compared), len(compared) - len(self.role) - 1
        return self

    def as_record(self) -> Record:
        """The columns of a stored message that do not depend on its place in the session."""
        size = self.size if self.digest else self.seal().size
        if self.context or self.metadata or self.error or self.tags:
            size += len(jsontext.encode([self.context, self.metadata, self.error, self.tags]))
        if size > limits.MAX_TEXT_BYTES:
            problem = f"A {self.role} message has {size:,} bytes, more than {limits.MAX_TEXT_BYTES:,}."
            raise OverLimit(problem, limit="MAX_TEXT_BYTES")
        return {
            "digest": self.digest,
            "size": size,
            "external_id": self.id,
            "role": self.role,
            "own_content": self.content,
            "tool_calls": self.tool_calls or None,
            "tool_call_id": self.tool_call_id,
            "tools": [call["function"]["name"] for call in self.tool_calls] if self.tool_calls else [],
            "name": self.name,
            "created_at": self.created_at,
            "model": self.model,
            "tokens": self.tokens,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cost": self.cost,
            "latency_ms": self.latency_ms,
            "error": self.error,
            "tags": self.tags,
            "metadata": self.metadata or None,
            "context": self.context,
            "trace_id": None,
            "is_open": False,
        }


def tool_call(call_id: str | None, name: str, arguments: Any) -> dict[str, Any]:
    """In OpenAI's chat form."""
    return {
        "id": call_id,
        "type": "function",
        "function": {"name": name, "arguments": jsontext.as_text(arguments)},
    }


def digest_of(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)
