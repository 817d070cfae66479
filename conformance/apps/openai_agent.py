import asyncio
import sys

from agents import Agent, Runner, SQLiteSession, function_tool


@function_tool
def find_order(order_id: int) -> str:
    """Says where an order is."""
    return f"Order {order_id} left the warehouse."


async def main(chat_id, *questions):
    agent = Agent(name="shop", model="gpt-4o-mini", instructions="You help shoppers.", tools=[find_order])
    history = SQLiteSession(chat_id)
    for question in questions:
        ...  # The recipe's turn goes here.


asyncio.run(main(*sys.argv[1:]))
