import sys

from crewai import Agent
from crewai.tools import tool


@tool
def find_order(order_id: int) -> str:
    """Says where an order is."""
    return f"Order {order_id} left the warehouse."


chat_id, *questions = sys.argv[1:]
agent = Agent(
    role="Clerk", goal="Answer.", backstory="You help shoppers.", llm="gpt-4o-mini", tools=[find_order]
)
messages = []
for question in questions:
    messages.append({"role": "user", "content": question})
    ...  # The recipe's turn goes here.
    messages.append({"role": "assistant", "content": result.raw})
