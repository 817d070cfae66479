"""A stand-in model that follows the script, in the protocols of OpenAI, Anthropic and Gemini."""

import json
import re
from dataclasses import dataclass
from uuid import uuid4

from conformance.script import TOOL, Turn, Usage
from tests.helpers.fake_provider import raw


@dataclass(frozen=True)
class Reply:
    """An answer's text, or else the arguments of a tool call."""

    usage: Usage
    call_id: str
    text: str | None = None
    arguments: dict | None = None


def follow_script(request):
    """A behaviour for FakeProvider. It answers the latest question, wherever a framework has put it."""
    sent = json.dumps(request.json)
    turn = Turn(max(int(number) for number in re.findall(r"order (\d+)\?", sent)))
    if turn.calls_tool and turn.result not in sent:
        reply = Reply(turn.tool_call_usage, f"call_{turn.number}", arguments=turn.arguments)
    else:
        reply = Reply(turn.answer_usage, "", text=turn.answer)
    protocol = PROTOCOLS[re.search(r"\w+(?=\?|$)", request.path)[0]]
    return protocol(request.json, reply)


def chat_completions(asked, reply):
    message = {"role": "assistant", "content": reply.text}
    if reply.arguments:
        function = {"name": TOOL, "arguments": json.dumps(reply.arguments)}
        message["tool_calls"] = [{"id": reply.call_id, "type": "function", "function": function}]
    finish = {"index": 0, "finish_reason": "tool_calls" if reply.arguments else "stop"}
    usage = {
        "prompt_tokens": reply.usage.input,
        "completion_tokens": reply.usage.output,
        "total_tokens": reply.usage.input + reply.usage.output,
    }
    head = {"id": f"chatcmpl-{uuid4().hex}", "created": 1, "model": asked["model"]}
    if not asked.get("stream"):
        choice = finish | {"message": message}
        return raw(head | {"object": "chat.completion", "choices": [choice], "usage": usage})

    if reply.arguments:
        deltas = [message | {"tool_calls": [{"index": 0} | message["tool_calls"][0]]}]
    else:
        deltas = [{"role": "assistant", "content": word} for word in re.findall(r"\S+ ?", reply.text)]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [finish | {"delta": {}}]})
    # As with OpenAI, a stream has usage only if the client asks for it.
    if asked.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    frames = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    body = "".join(f"data: {frame}\n\n" for frame in [*frames, "[DONE]"])
    return raw(body.encode(), headers={"Content-Type": "text/event-stream"})


def responses(asked, reply):
    if reply.arguments:
        arguments = json.dumps(reply.arguments)
        item = {"type": "function_call", "call_id": reply.call_id, "name": TOOL, "arguments": arguments}
    else:
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        item = {"type": "message", "role": "assistant", "content": [text]}
    usage = {
        "input_tokens": reply.usage.input,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": reply.usage.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.usage.input + reply.usage.output,
    }
    return raw(
        {
            "id": f"resp_{uuid4().hex}",
            "object": "response",
            "created_at": 1,
            "status": "completed",
            "model": asked["model"],
            "instructions": asked.get("instructions"),
            "tools": asked.get("tools", []),
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "output": [{"id": f"item_{uuid4().hex}", "status": "completed"} | item],
            "usage": usage,
        }
    )


def anthropic_messages(asked, reply):
    if reply.arguments:
        block = {"type": "tool_use", "id": reply.call_id, "name": TOOL, "input": reply.arguments}
    else:
        block = {"type": "text", "text": reply.text}
    return raw(
        {
            "id": f"msg_{uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": asked["model"],
            "content": [block],
            "stop_reason": "tool_use" if reply.arguments else "end_turn",
            "usage": {"input_tokens": reply.usage.input, "output_tokens": reply.usage.output},
        }
    )


def gemini(asked, reply):
    part = {"text": reply.text} if reply.text else {"functionCall": {"name": TOOL, "args": reply.arguments}}
    usage = {
        "promptTokenCount": reply.usage.input,
        "candidatesTokenCount": reply.usage.output,
        "totalTokenCount": reply.usage.input + reply.usage.output,
    }
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return raw({"responseId": uuid4().hex, "candidates": [candidate], "usageMetadata": usage})


# By the last word of the request's path.
PROTOCOLS = {
    "completions": chat_completions,
    "responses": responses,
    "messages": anthropic_messages,
    "generateContent": gemini,
}
