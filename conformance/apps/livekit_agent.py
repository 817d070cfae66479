"""A session in text alone, which needs no LiveKit server."""

import asyncio
import sys
from types import SimpleNamespace

from livekit.agents import Agent, AgentSession, function_tool
from livekit.plugins import openai


@function_tool
async def find_order(order_id: int) -> str:
    """Says where an order is."""
    return f"Order {order_id} left the warehouse."


async def main(chat_id, *questions):
    # A server would make the job's context. This has the parts of it that the recipe uses.
    at_shutdown = []
    ctx = SimpleNamespace(room=SimpleNamespace(name=chat_id), add_shutdown_callback=at_shutdown.append)
    ...  # The recipe's turn goes here.
    llm = openai.LLM(model="gpt-4o-mini")
    async with AgentSession(llm=llm, vad=None, turn_handling={"turn_detection": "manual"}) as session:
        await session.start(Agent(instructions="You help shoppers.", tools=[find_order]))
        for question in questions:
            await session.run(user_input=question)
    for callback in at_shutdown:
        await callback()


asyncio.run(main(*sys.argv[1:]))
