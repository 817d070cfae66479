import json
import sys

from openai import OpenAI

SCHEMA = {"type": "object", "properties": {"order_id": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": SCHEMA}}]


def find_order(order_id: int) -> str:
    """Says where an order is."""
    return f"Order {order_id} left the warehouse."


def answer(messages):
    while True:
        completion = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS)
        reply = completion.choices[0].message
        messages.append(reply.model_dump(exclude_none=True))
        if not reply.tool_calls:
            return reply.content
        for call in reply.tool_calls:
            result = find_order(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


chat_id, *questions = sys.argv[1:]
client, messages = OpenAI(), [{"role": "system", "content": "You help shoppers."}]
for question in questions:
    messages.append({"role": "user", "content": question})
    ...  # The recipe's turn goes here.
