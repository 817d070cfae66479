"""Mends a row's conversation into messages that providers accept, and reads an endpoint's reply."""

from itertools import count
from typing import Any

from autopop.evaluators import remote
from autopop.evaluators.base import CannotScore
from autopop.evaluators.cells import parsed, tool_calls_of
from autopop.evaluators.llm import anthropic_messages, chat_completions, responses
from autopop.evaluators.llm.base import Answer, Json
from autopop.text import jsontext
from autopop.traffic import formats
from autopop.traffic.messages import ParsedMessage

NO_RESULT = "(No result was recorded.)"


def read_messages(value: Any, name: str) -> list[ParsedMessage]:
    """Read a cell's messages, in any format that an import takes."""
    problem = f"“{name}” must be a list of chat messages."
    if not isinstance(messages := parsed(value) or [], list):
        raise CannotScore(problem)
    try:
        return formats.read_messages(messages, details=False)
    except formats.UnreadableMessage as error:
        raise CannotScore(f"{problem} {error}") from None


def for_openai(history: list[ParsedMessage]) -> list[Json]:
    """Write the messages in OpenAI's form, with one result after each tool call, as providers demand.

    A history is a window on a conversation, so it may hold half of such a pair. Calls get new
    ids, because recorded ones may be absent, repeated, or in a form that this provider refuses.
    """
    messages: list[Json] = []
    unanswered: list[tuple[str, Json]] = []
    numbers = count(1)
    for each in history:
        if each.role == "tool":
            if unanswered:
                ids = [recorded for recorded, _ in unanswered]
                place = ids.index(each.tool_call_id) if each.tool_call_id in ids else 0
                unanswered.pop(place)[1]["content"] = each.content
        elif each.role == "assistant" and each.tool_calls:
            calls = [{**call, "id": call_id(next(numbers))} for call in each.tool_calls]
            results = [{"role": "tool", "tool_call_id": call["id"], "content": NO_RESULT} for call in calls]
            messages += [
                {"role": "assistant", "content": each.content or None, "tool_calls": calls},
                *results,
            ]
            recorded_ids = (call["id"] for call in each.tool_calls)
            unanswered += zip(recorded_ids, results, strict=True)
        elif each.role != "system" and each.content.strip():
            messages.append({"role": each.role, "content": each.content})
            unanswered = []
    return messages


def call_id(number: int) -> str:
    """Nine letters and digits is the one form that every provider takes."""
    return f"call{number:05}"


def endpoint_answer(reply: Any) -> tuple[Answer, Any]:
    """Read the answer and the context from a team's own endpoint, which may reply as a model's API does."""
    match reply:
        case {"output": str() | dict() as output}:
            text = jsontext.as_text(output)
        case {"choices": list()}:
            return chat_completions.answer_in(reply), None
        case {"object": "response"}:
            return responses.answer_in(reply), None
        case {"content": list(blocks)} if all(isinstance(block, dict) for block in blocks):
            return anthropic_messages.answer_in(reply), None
        case {"tool_calls": [_, *_]} if reply.get("output") is None:
            text = ""
        case _:
            raise CannotScore(
                f'The reply is neither {{"output": "…"}} nor a chat completion: {remote.excerpt(reply)}'
            )
    return Answer(text, tool_calls_of(reply.get("tool_calls") or [], "tool_calls")), reply.get("context")
