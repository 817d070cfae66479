"""Conversations as clients send them, in OpenAI's chat form."""

from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from autopop import limits
from autopop.db import clock
from autopop.text import jsontext
from autopop.traffic.feedback import Feedback
from autopop.traffic.messages import ParsedMessage, Role, tool_call
from autopop.traffic.parts import text_of
from autopop.traffic.prices import cost_of, is_in_dollars
from autopop.traffic.usage import Cost, Tokens, TokenUsage

_ROLES: dict[str, Role] = {"developer": "system", "function": "tool", **{r: r for r in get_args(Role)}}
_NO_USAGE = TokenUsage()


def _in_utc(moment: datetime) -> datetime:
    if not 1900 < moment.year < 9000:
        raise ValueError("The year is out of range.")
    return clock.in_utc(moment)


def _object_or_none(value: Any) -> Any:
    return value if isinstance(value, dict | TokenUsage) else None


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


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
    tokens: Tokens | None = Field(None, description="Input and output together.")
    input_tokens: Tokens | None = Field(None, description="With the cached ones.")
    output_tokens: Tokens | None = None
    cost: Cost = Field(None, description="In AUTOPOP_CURRENCY. By default, the model's list price.")
    usage: Annotated[TokenUsage | None, BeforeValidator(_object_or_none)] = None
    latency_ms: float | None = Field(None, ge=0, allow_inf_nan=False)
    error: str | None = None
    tags: Tags | None = None
    metadata: dict[str, Any] | None = None
    context: Any = Field(None, description="Retrieved documents.")

    def as_parsed(self) -> ParsedMessage:
        calls = self.tool_calls or ([ToolCall(function=self.function_call)] if self.function_call else [])
        parsed = ParsedMessage(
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
            cost=self.cost,
            latency_ms=self.latency_ms,
            tags=self.tags or [],
            metadata=self.metadata,
            context=self.context,
        )
        if self.usage or self.input_tokens is not None or self.output_tokens is not None:
            self._add_usage(parsed, self.usage or _NO_USAGE)
        return parsed

    def _add_usage(self, parsed: ParsedMessage, usage: TokenUsage) -> None:
        """What the message states wins over its `usage`, and that wins over what can be worked out."""
        parsed.input_tokens = _first(self.input_tokens, usage.all_input_tokens)
        parsed.output_tokens = _first(self.output_tokens, usage.completion_tokens, usage.output_tokens)
        counts = [count for count in (parsed.input_tokens, parsed.output_tokens) if count is not None]
        parsed.tokens = _first(self.tokens, usage.total_tokens, sum(counts) if counts else None)
        parsed.cost = _first(self.cost, usage.cost if is_in_dollars() else None)
        if parsed.cost is None and parsed.model:
            parsed.cost = cost_of(
                parsed.model,
                input_tokens=parsed.input_tokens,
                output_tokens=parsed.output_tokens,
                cache_read_tokens=usage.cached_tokens or usage.cache_read_input_tokens,
                cache_write_tokens=usage.cache_write_tokens or usage.cache_creation_input_tokens,
                at=self.created_at,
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
