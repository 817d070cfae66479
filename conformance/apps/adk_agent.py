import asyncio
import sys

from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner
from google.genai.types import UserContent


def find_order(order_id: int) -> str:
    """Says where an order is."""
    return f"Order {order_id} left the warehouse."


async def main(chat_id, *questions):
    agent = Agent(name="shop", model="gemini-2.5-flash", instruction="You help shoppers.", tools=[find_order])
    runner, user_id = InMemoryRunner(agent, app_name="shop"), "ada"
    await runner.session_service.create_session(app_name="shop", user_id=user_id, session_id=chat_id)
    for question in questions:
        message = UserContent(question)
        ...  # The recipe's turn goes here.


asyncio.run(main(*sys.argv[1:]))
