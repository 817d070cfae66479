"""Reads one span's tokens, and any cost that its sender states.

Senders disagree on what "input" and "output" include. Here input includes cached tokens, and output includes
reasoning. Input 7, output 40 and total 647 becomes input 7 and output 640, because the other 600 were
reasoning.
"""

from typing import Any

import msgspec

from autopop.traffic.otlp.conventions.common.attribute_values import as_dict, count
from autopop.traffic.otlp.spans import ParsedSpan
from autopop.traffic.parts import first_present, short_text

_INPUT = (
    "input_tokens", "prompt_tokens", "input", "inputTokens", "promptTokens", "prompt_token_count",
    "promptTokenCount", "prompt_eval_count",
)  # fmt: skip
_OUTPUT = (
    "output_tokens", "completion_tokens", "output", "outputTokens", "completionTokens",
    "candidates_token_count", "candidatesTokenCount", "eval_count",
)  # fmt: skip
_USAGE = ("usage_metadata", "usageMetadata", "usage", "token_usage", "tokenUsage")
_TOTAL = ("total_tokens", "total", "totalTokens", "total_token_count", "totalTokenCount")
_DETAILS = ("prompt_tokens_details", "input_tokens_details", "input_token_details", "inputTokenDetails")
_CACHE_READ = (
    "cache_read_input_tokens", "cached_tokens", "cache_read", "input_cache_read", "input_cached_tokens",
    "cached_content_token_count", "cachedContentTokenCount", "cacheReadInputTokens", "cachedInputTokens",
    "cacheReadTokens", "prompt_cached_tokens", "prompt_cache_hit_tokens",
)  # fmt: skip
_CACHE_WRITE = (
    "cache_creation_input_tokens", "cache_creation_tokens", "cache_write_tokens", "input_cache_creation",
    "cacheWriteInputTokens", "cacheWriteTokens", "cache_creation",
)  # fmt: skip


class SpanUsage(msgspec.Struct, gc=False):
    input: int | None = None
    output: int | None = None
    total: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None

    @property
    def cached(self) -> int:
        return (self.cache_read or 0) + (self.cache_write or 0)

    def fill_from(self, other: "SpanUsage") -> None:
        """Take the counts that this one lacks."""
        if self.input is None or (other.cached and self.input + other.cached == other.input):
            self.input = other.input
        for name in ("output", "total", "cache_read", "cache_write"):
            if getattr(self, name) is None:
                setattr(self, name, getattr(other, name))

    def write_to(self, span: ParsedSpan) -> None:
        input_tokens, output_tokens = self.input, self.output
        if self.cache_read or self.cache_write:
            cached, rest = self.cached, (self.total or 0) - (input_tokens or 0) - (output_tokens or 0)
            if input_tokens is not None and (input_tokens < cached or rest == cached):
                input_tokens += cached  # the sender counted them apart
        if input_tokens is None and output_tokens is None:
            span.tokens = self.total
        else:
            span.tokens = self.total or (input_tokens or 0) + (output_tokens or 0)
            if self.total and input_tokens is not None:
                output_tokens = max(output_tokens or 0, self.total - input_tokens)
        span.input_tokens, span.output_tokens = input_tokens, output_tokens
        span.cache_read_tokens, span.cache_write_tokens = self.cache_read, self.cache_write


def from_counts(*counts: Any) -> SpanUsage:
    """From attributes' values, in the order of `SpanUsage`'s fields."""
    return SpanUsage(*map(count, counts))


def from_object(fields: dict[str, Any]) -> SpanUsage:
    """From a `usage` object in any provider's or framework's shape."""
    flat = as_dict(first_present(fields, *_DETAILS)) | fields
    usage = from_counts(
        *(first_present(flat, *keys) for keys in (_INPUT, _OUTPUT, _TOTAL, _CACHE_READ, _CACHE_WRITE))
    )
    is_anthropic = "cache_read_input_tokens" in fields or "cache_creation_input_tokens" in fields
    if is_anthropic and usage.input is not None and usage.total is None and "prompt_tokens" not in fields:
        usage.input += usage.cached
    if thoughts := count(first_present(fields, "thoughts_token_count", "thoughtsTokenCount")):
        usage.output = (usage.output or 0) + thoughts
    return usage


def in_response(response: Any) -> dict[str, Any]:
    """The `usage` object in a model's response, or in its stream, where later chunks update the counts."""
    match response:
        case list():
            counts = (item for chunk in response for item in in_response(chunk).items())
            return {key: value for key, value in counts if value is not None}
        case {"prompt_eval_count": _}:  # Ollama
            return dict(response)
        case dict():
            if fields := as_dict(first_present(response, *_USAGE)):
                return fields
            keys = ("generations", "message", "kwargs", "llm_output", "llmOutput", "response_metadata", "raw")
            return next((fields for key in keys if (fields := in_response(response.get(key)))), {})
    return {}


def response_id(response: Any) -> str:
    match response:
        case (
            {"id": str(value), "choices": _}
            | {"id": str(value), "usage": _}
            | {"llm_output": {"id": str(value)}}
            | {"response_metadata": {"id": str(value)}}
            | {"responseId": str(value)}
            | {"response_id": str(value)}
        ):
            return short_text(value)
    return ""


def as_cost(value: Any) -> float | None:
    """A cost, if the value is one."""
    if type(value) not in (int, float, str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if 0 <= number < 1e12 else None


def sum_of(*values: Any) -> float | None:
    """The sum of these costs, or None if one is missing."""
    amounts = [number for value in values if (number := as_cost(value)) is not None]
    return sum(amounts) if amounts and len(amounts) == len(values) else None
