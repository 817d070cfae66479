"""Leaves out the placeholders that a sender writes in place of content that it hides.

system "[REDACTED]", user "Hello"                 gives  user "Hello"
user "Hello", assistant "Hi", user "[REDACTED]"   gives  nothing, or "Hello" would be taken for the question
"""

import re

from autopop.traffic.messages import ParsedMessage
from autopop.traffic.otlp.spans import ParsedSpan

# Those of OpenInference, Strands, LiteLLM and Google ADK, and Pydantic AI's text part without its text.
_PLACEHOLDERS = ("__REDACTED__", "[REDACTED]", "redacted-by-litellm", "<elided>", '{"type":"text"}')
_ONLY_PLACEHOLDERS = re.compile(rf"(?:(?:{'|'.join(map(re.escape, _PLACEHOLDERS))})\n?)+")


def remove_placeholders(span: ParsedSpan) -> bool:
    """Returns whether the span had any."""
    for message in span.inputs + span.outputs:
        if message.content.startswith(_PLACEHOLDERS) and _is_hidden(message):
            break
    else:
        return False
    question = next((message for message in reversed(span.inputs) if message.role == "user"), None)
    span.inputs, span.outputs = _visible(span.inputs), _visible(span.outputs)
    if question and _is_hidden(question):
        span.inputs = []
        # Tools' names are often left in, but with no question and no answer they make no turn.
        if not any(each.role == "assistant" and each.content for each in span.outputs):
            span.outputs = []
    return True


def _is_hidden(message: ParsedMessage) -> bool:
    """A tool's result keeps its placeholder, which says more than an empty result would."""
    return message.role != "tool" and bool(_ONLY_PLACEHOLDERS.fullmatch(message.content))


def _visible(messages: list[ParsedMessage]) -> list[ParsedMessage]:
    return [
        ParsedMessage(each.role, tool_calls=each.tool_calls) if _is_hidden(each) else each
        for each in messages
        if each.tool_calls or not _is_hidden(each)
    ]
