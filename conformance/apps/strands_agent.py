import sys

from strands import Agent, tool
from strands.models.openai import OpenAIModel


@tool
def find_order(order_id: int) -> str:
    """Says where an order is."""
    return f"Order {order_id} left the warehouse."


chat_id, *questions = sys.argv[1:]
options = {
    "model": OpenAIModel(model_id="gpt-4o-mini"),
    "system_prompt": "You help shoppers.",
    "tools": [find_order],
}
...  # The recipe's turn goes here.
for question in questions:
    agent(question)
