"""What is said in every sender's chat. Odd turns call a tool, and even turns do not."""

from dataclasses import dataclass

INSTRUCTIONS = "You help shoppers."
TOOL = "find_order"


@dataclass(frozen=True)
class Usage:
    input: int
    output: int


@dataclass(frozen=True)
class Turn:
    number: int

    @property
    def calls_tool(self):
        return self.number % 2 == 1

    @property
    def question(self):
        return f"Where is order {self.number}?" if self.calls_tool else f"Can I return order {self.number}?"

    @property
    def arguments(self):
        return {"order_id": self.number}

    @property
    def result(self):
        """What the tool in each app returns."""
        return f"Order {self.number} left the warehouse."

    @property
    def answer(self):
        return f"Order {self.number} is on its way." if self.calls_tool else f"Yes, send {self.number} back."

    # No two model calls have the same usage, so a call that is counted twice cannot hide one that is lost.
    @property
    def tool_call_usage(self):
        return Usage(100 + self.number, 10 + self.number)

    @property
    def answer_usage(self):
        return Usage(1000 + self.number, 200 + self.number)

    @property
    def usages(self):
        return [self.tool_call_usage, self.answer_usage] if self.calls_tool else [self.answer_usage]


@dataclass(frozen=True)
class Chat:
    id: str
    length: int

    @property
    def turns(self):
        return [Turn(number) for number in range(1, self.length + 1)]


SHORT_CHAT = Chat("short-chat", 2)
# Its 150 messages are past OpenTelemetry's default limits of 128 attributes and 128 events on a span.
LONG_CHAT = Chat("long-chat", 50)
