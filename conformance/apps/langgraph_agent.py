import sys

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver


def find_order(order_id: int) -> str:
    """Says where an order is."""
    return f"Order {order_id} left the warehouse."


chat_id, *questions = sys.argv[1:]
agent = create_agent(
    "openai:gpt-4o-mini", [find_order], system_prompt="You help shoppers.", checkpointer=InMemorySaver()
)
for question in questions:
    ...  # The recipe's turn goes here.
