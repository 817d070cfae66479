import asyncio
import sys

from pydantic_ai import Agent


def find_order(order_id: int) -> str:
    """Says where an order is."""
    return f"Order {order_id} left the warehouse."


async def main(chat_id, *questions):
    agent = Agent("openai:gpt-4o-mini", instructions="You help shoppers.", tools=[find_order])
    history = []
    for question in questions:
        ...  # The recipe's turn goes here.
        history = result.all_messages()


asyncio.run(main(*sys.argv[1:]))
