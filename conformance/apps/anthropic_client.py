import sys

from anthropic import Anthropic

SCHEMA = {"type": "object", "properties": {"order_id": {"type": "integer"}}}
OPTIONS = {
    "model": "claude-sonnet-4-6",
    "max_tokens": 500,
    "system": "You help shoppers.",
    "tools": [{"name": "find_order", "input_schema": SCHEMA}],
}


def find_order(order_id: int) -> str:
    """Says where an order is."""
    return f"Order {order_id} left the warehouse."


def answer(messages):
    while True:
        reply = client.messages.create(**OPTIONS, messages=messages)
        messages.append({"role": "assistant", "content": reply.content})
        if reply.stop_reason != "tool_use":
            return reply.content[0].text
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": find_order(**call.input)}
            for call in reply.content
        ]
        messages.append({"role": "user", "content": results})


chat_id, *questions = sys.argv[1:]
client, messages = Anthropic(), []
for question in questions:
    messages.append({"role": "user", "content": question})
    ...  # The recipe's turn goes here.
