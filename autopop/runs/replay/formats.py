"""Converts a row's conversation into a provider's message format, and a candidate's reply into cells."""

from itertools import count, groupby
from typing import Any

import pydantic

from autopop import errors
from autopop.evaluators import remote
from autopop.evaluators.base import CannotScore
from autopop.evaluators.cells import parsed, text_of, tool_calls_of
from autopop.text import jsontext
from autopop.traffic.chat import ChatMessage
from autopop.traffic.messages import ParsedMessage

Json = dict[str, Any]

NO_RESULT = "(No result was recorded.)"
OPENING = "(The conversation begins.)"

_MESSAGES = pydantic.TypeAdapter(list[ChatMessage])


def read_messages(value: Any, name: str) -> list[ParsedMessage]:
    try:
        return [message.as_parsed() for message in _MESSAGES.validate_python(parsed(value) or [])]
    except pydantic.ValidationError as error:
        problem = errors.from_pydantic(error, prefix=name).messages[0]
        raise CannotScore(f"“{name}” must be a list of chat messages. {problem}.") from None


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
            # Nine letters and digits is the one form that every provider takes.
            calls = [{**call, "id": f"call{next(numbers):05}"} for call in each.tool_calls]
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


def for_anthropic(messages: list[Json]) -> list[Json]:
    """Roles alternate, starting with the user, and tools' results are blocks of the user's next message."""
    if messages[0]["role"] == "assistant":
        messages = [{"role": "user", "content": OPENING}, *messages]
    turns = groupby(messages, key=lambda each: "assistant" if each["role"] == "assistant" else "user")
    return [{"role": role, "content": [b for each in turn for b in _blocks(each)]} for role, turn in turns]


def anthropic_tools(tools: list[Json], messages: list[Json]) -> Json:
    """The fields of a request that declare its tools."""
    if tools:
        return {"tools": [_anthropic_tool(**tool["function"]) for tool in tools]}
    # Some gateways refuse a history that calls tools which the request does not declare.
    called = {call["function"]["name"]: None for each in messages for call in each.get("tool_calls", ())}
    return {"tools": [*map(_anthropic_tool, called)], "tool_choice": {"type": "none"}} if called else {}


def answer_in(reply: Any) -> Json:
    """Read the answer from a team's own endpoint, or from a reply in OpenAI's or Anthropic's form."""
    match reply:
        case {"output": str(output)}:
            return _answer(output, reply.get("tool_calls"), reply.get("context"))
        case {"output": dict(output)}:
            return _answer(jsontext.as_text(output), reply.get("tool_calls"), reply.get("context"))
        case {"choices": [{"message": dict(message)} as choice, *_]}:
            _check_whole(choice.get("finish_reason"))
            text = text_of(message) or jsontext.as_text(message.get("refusal") or "")
            return _answer(text, message.get("tool_calls"))
        case {"content": list(blocks)} if all(isinstance(block, dict) for block in blocks):
            _check_whole(reply.get("stop_reason"))
            return _answer(text_of(reply), [block for block in blocks if block.get("type") == "tool_use"])
        case {"tool_calls": [_, *_] as calls} if reply.get("output") is None:
            return _answer("", calls, reply.get("context"))
    raise CannotScore(
        f'The reply is neither {{"output": "…"}} nor a chat completion: {remote.excerpt(reply)}'
    )


def _answer(output: str, calls: Any, context: Any = None) -> Json:
    tool_calls = [
        {"name": call.name, "arguments": call.arguments} for call in tool_calls_of(calls or [], "tool_calls")
    ]
    return {"output": jsontext.storable(output), "tool_calls": tool_calls, "context": context}


def _check_whole(cause: Any) -> None:
    if cause in remote.CUT_OFF_REASONS:
        raise CannotScore("The answer was cut off at the token limit. Raise the candidate's max tokens.")


def _blocks(message: Json) -> list[Json]:
    text = message["content"] or ""
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}]
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    for call in message.get("tool_calls", ()):
        name, given = call["function"]["name"], parsed(call["function"]["arguments"])
        arguments = given if isinstance(given, dict) else {"input": given} if given else {}
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return blocks


def _anthropic_tool(name: str, description: str = "", parameters: Json | None = None, **_: Any) -> Json:
    return {"name": name, "description": description, "input_schema": parameters or {"type": "object"}}
