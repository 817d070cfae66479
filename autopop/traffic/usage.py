"""A message's `usage`, as OpenAI's and Anthropic's APIs give it."""

from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, Field


def _number_or_none(value: Any) -> Any:
    """Other software uses these keys in its own ways, and that is no reason to refuse a conversation."""
    try:
        float(value)
    except (TypeError, ValueError):
        return None
    except OverflowError:
        pass
    return None if isinstance(value, bool) else value


Tokens = Annotated[int, Field(ge=0, lt=2**53)]
Cost = Annotated[
    Annotated[float, Field(ge=0, lt=10**12, allow_inf_nan=False)] | None, BeforeValidator(_number_or_none)
]
_Count = Annotated[Tokens | None, BeforeValidator(_number_or_none)]


def _in_details(key: str) -> AliasChoices:
    return AliasChoices(AliasPath("prompt_tokens_details", key), AliasPath("input_tokens_details", key), key)


class TokenUsage(BaseModel):
    """The `usage` of a response from OpenAI's Chat Completions or Responses API, or from Anthropic."""

    prompt_tokens: _Count = None
    completion_tokens: _Count = None
    input_tokens: _Count = None
    output_tokens: _Count = None
    total_tokens: _Count = None
    cached_tokens: _Count = Field(None, validation_alias=_in_details("cached_tokens"))
    cache_write_tokens: _Count = Field(None, validation_alias=_in_details("cache_write_tokens"))
    cache_read_input_tokens: _Count = None
    cache_creation_input_tokens: _Count = None
    cost: Cost = Field(None, description="In US dollars, as OpenRouter gives it.")

    @property
    def all_input_tokens(self) -> int | None:
        """With the cached ones, which only Anthropic's form leaves out."""
        if self.prompt_tokens is not None or self.input_tokens is None:
            return self.prompt_tokens
        return (
            self.input_tokens + (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)
        )
