"""Conversations as clients send them, in OpenAI's chat form."""

from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from autopop import clock, jsontext, limits
from autopop.traffic.feedback import Feedback
from autopop.traffic.messages import ParsedMessage, Role, tool_call
from autopop.traffic.parts import text_of

_ROLES: dict[str, Role] = {"developer": "system", "function": "tool", **{r: r for r in get_args(Role)}}


def _in_utc(moment: datetime) -> datetime:
    if not 1900 < moment.year < 9000:
        raise ValueError("The year is out of range.")
    return clock.in_utc(moment)


Moment = Annotated[datetime, AfterValidator(_in_utc)]
Identifier = Annotated[str, Field(min_length=1, max_length=limits.MAX_ID_LENGTH, coerce_numbers_to_str=True)]
Label = Annotated[str, Field(max_length=1000, coerce_numbers_to_str=True)]
Tags = Annotated[list[Identifier], Field(max_length=1000)]


class Function(BaseModel):
    name: Label
    arguments: Annotated[str, BeforeValidator(jsontext.as_text)] = "{}"


class ToolCall(BaseModel):
    id: Label | None = None
    type: str = "function"
    function: Function

    @model_validator(mode="before")
    @classmethod
    def _allow_flat(cls, call: Any) -> Any:
        if isinstance(call, dict) and "name" in call and "function" not in call:
            return {"id": call.get("id"), "function": call}
        return call


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Any] | dict[str, Any] | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = Field(None, fail_fast=True)
    function_call: Function | None = None
    tool_call_id: Label | None = None
    name: Label | None = None

    id: Identifier | None = None
    created_at: Moment | None = None
    model: Label | None = None
    tokens: int | None = Field(None, ge=0, lt=2**53)
    latency_ms: float | None = Field(None, ge=0, allow_inf_nan=False)
    error: str | None = None
    tags: Tags | None = None
    metadata: dict[str, Any] | None = None
    context: Any = Field(None, description="Retrieved documents.")

    def as_parsed(self) -> ParsedMessage:
        calls = self.tool_calls or ([ToolCall(function=self.function_call)] if self.function_call else [])
        return ParsedMessage(
            role=_ROLES[self.role],
            content=text_of(self.content) or self.refusal or "",
            tool_calls=[tool_call(call.id, call.function.name, call.function.arguments) for call in calls],
            tool_call_id=self.tool_call_id or "",
            name=self.name or "",
            error=self.error or "",
            id=self.id or "",
            created_at=self.created_at,
            model=self.model or "",
            tokens=self.tokens,
            latency_ms=self.latency_ms,
            tags=self.tags or [],
            metadata=self.metadata,
            context=self.context,
        )


class SessionUpdate(BaseModel):
    # A misspelt key would otherwise lose its data without a word.
    model_config = ConfigDict(extra="forbid")

    id: Identifier
    messages: list[ChatMessage] | None = Field(None, fail_fast=True, description="The transcript so far.")
    user: Label | None = None
    tags: Tags | None = Field(None, description="Added to the session's tags.")
    metadata: dict[str, Any] | None = Field(None, description="Merged into the session's metadata.")
    feedback: list[Feedback] | None = Field(None, max_length=1000, fail_fast=True)
    started_at: Moment | None = None
    ended: bool | None = Field(None, description="Lets rules read it without waiting for quiet.")
