"""An agent's spans: a trace a turn, with a model's call and a tool's in each round, and the root last."""

import json
import time
from typing import NamedTuple

# Texts are stored once and shared only if they are long, so most of these are.
FILLER = " This sentence only makes the text longer." * 3
PROMPT = "You are a made-up agent, and every conversation has this prompt." + FILLER * 20


class Message(NamedTuple):
    role: str
    content: str
    call_id: str = ""

    def in_gen_ai_form(self):
        if self.role == "tool":
            parts = [{"type": "tool_call_response", "id": self.call_id, "response": self.content}]
        else:
            parts = [{"type": "text", "content": self.content}]
            if self.call_id:
                parts.append({"type": "tool_call", "id": self.call_id, "name": "find", "arguments": {}})
        return {"role": self.role, "parts": parts}


def turn(label, question, answer, *, rounds):
    messages = [Message("user", question)]
    for call_id in (f"{label}/{number}" for number in range(rounds)):
        messages.append(Message("assistant", f"I will look up {call_id}.", call_id))
        messages.append(Message("tool", f"Made-up result {call_id}.{FILLER}", call_id))
    return [*messages, Message("assistant", answer)]


def spans(dice, session, history, messages, *, names_every_span):
    """In the order in which they end. A model's call resends all that came before it."""
    trace_id, root_id, start = dice.randbytes(16).hex(), dice.randbytes(8).hex(), time.time_ns()
    named = {"gen_ai.conversation.id": session}

    def span(attributes, first, last, **ids):
        return {
            "traceId": trace_id,
            "name": attributes["gen_ai.operation.name"],
            "startTimeUnixNano": str(start + first * 1000),
            "endTimeUnixNano": str(start + last * 1000),
            "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()],
            **ids,
        }

    for index, message in enumerate(messages[1:], 1):
        attributes = _attributes(history + messages[:index], message) | (named if names_every_span else {})
        yield span(attributes, index, index + 1, spanId=dice.randbytes(8).hex(), parentSpanId=root_id)
    yield span({"gen_ai.operation.name": "invoke_agent", **named}, 0, len(messages) + 1, spanId=root_id)


def model_texts(history, messages):
    """For each of the model's calls in a turn, the texts that it was given and the one that it gave."""
    texts = [message.content for message in history + messages]
    return [texts[:end] for end in range(len(history) + 2, len(texts) + 1, 2)]


def _attributes(earlier, message):
    if message.role == "tool":
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "find",
            "gen_ai.tool.call.id": message.call_id,
            "gen_ai.tool.call.arguments": "{}",
            "gen_ai.tool.call.result": message.content,
        }
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps([each.in_gen_ai_form() for each in earlier]),
        "gen_ai.output.messages": json.dumps([message.in_gen_ai_form()]),
    }
