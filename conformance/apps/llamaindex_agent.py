import asyncio
import sys

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import Memory
from llama_index.llms.openai import OpenAI


def find_order(order_id: int) -> str:
    """Says where an order is."""
    return f"Order {order_id} left the warehouse."


async def main(chat_id, *questions):
    llm = OpenAI("gpt-4o-mini", additional_kwargs={"stream_options": {"include_usage": True}})
    agent = FunctionAgent(llm=llm, system_prompt="You help shoppers.", tools=[find_order])
    memory = Memory.from_defaults(session_id=chat_id)
    for question in questions:
        ...  # The recipe's turn goes here.


asyncio.run(main(*sys.argv[1:]))
