"""The types of the plain dicts that stand for sessions and messages on hot paths.

Their keys are the columns of the `Session` and `Message` models, which say what each one means.
"""

from datetime import datetime
from typing import Any, Literal, TypedDict
from uuid import UUID

import msgspec

Role = Literal["system", "user", "assistant", "tool"]


class FeedbackEntry(TypedDict, total=False):
    thumb: str
    rating: float
    comment: str
    message_id: str
    position: int
    user: str
    created_at: str


class SessionRecord(TypedDict):
    """The columns of a session that both writers and rules read."""

    id: int
    source_id: int
    external_id: str
    user: str
    tags: list[str]
    metadata: dict[str, Any]
    feedback: list[FeedbackEntry]
    started_at: datetime
    ended: bool
    message_count: int
    turn_count: int
    size: int
    revision: int
    messages_revision: int
    properties_revision: int
    messages_changed_at: datetime


class FullSessionRecord(SessionRecord):
    topic_id: int | None
    former_users: list[str]
    rule_tags: dict[str, list[str]] | None
    trimmed_transcripts: list[int]
    sent_properties: list[int]
    resends_history: bool | None
    awaited_turns: list[int]


class MessageOutline(TypedDict):
    """The columns of a message that are enough to compare transcripts. They do not include its text."""

    id: int  # A new message lacks this key.
    session_id: int
    position: int
    turn: int
    starts_turn: bool
    role: Role
    retired: bool
    digest: int
    size: int
    external_id: str
    created_at: datetime | None  # This is None only in a new message whose sender gave no time.
    has_sent_time: bool
    tools: list[str] | None
    trace_id: UUID | None


class MessageRecord(MessageOutline):
    """A message that is about to be stored. Its position and turn are set when it is added to a draft."""

    source_id: int
    revision: int
    received_at: datetime
    is_open: bool
    own_content: str | None
    tool_calls: list[dict[str, Any]] | None
    tool_call_id: str
    name: str
    model: str
    tokens: int | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    latency_ms: float | None
    error: str
    tags: list[str]
    metadata: dict[str, Any] | None
    context: Any


class StoredMessage(msgspec.Struct, gc=False):
    """A stored message with its text, as rules read it. A struct is much quicker to make than a dict."""

    id: int
    session_id: int
    position: int
    turn: int
    role: str
    content: str
    tool_calls: list[dict[str, Any]] | None
    tool_call_id: str
    name: str
    model: str
    tokens: int | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    latency_ms: float | None
    error: str
    tags: list[str] | None
    metadata: dict[str, Any] | None
    context: Any
    external_id: str
    chat: dict[str, Any] = {}  # The message as it appears in a row's cells.

    def __post_init__(self) -> None:
        self.chat = {"role": self.role, "content": self.content}
        if self.name:
            self.chat["name"] = self.name
        if self.tool_calls:
            self.chat["tool_calls"] = self.tool_calls
        if self.tool_call_id:
            self.chat["tool_call_id"] = self.tool_call_id
        if self.error:
            self.chat["error"] = self.error
