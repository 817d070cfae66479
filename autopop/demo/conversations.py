"""The made-up shop's scenarios, which are read from data/, and playing one out as a conversation.

In a scenario's text, `$name` is a detail that varies, such as an order number.
"""

import json
import tomllib
from datetime import datetime, timedelta
from functools import cache
from importlib.resources import files
from random import Random
from string import Template
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from autopop.traffic.chat import ChatMessage, SessionUpdate

SCENARIO_FILES = ("orders", "help", "languages")


class FileEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ToolUse(FileEntry):
    name: str
    arguments: dict[str, Any]
    result: dict[str, Any]


class Turn(FileEntry):
    user: list[str]  # Several ways to say it.
    articles: list[str] = []
    tools: list[ToolUse] = []
    good: str
    poor: str | None = None  # A bad answer, after which the customer leaves.


class Scenario(FileEntry):
    topic: str
    language: str = "en"
    weight: int = 1
    turns: list[Turn]


class Shop(FileEntry):
    system: str
    apology: str
    errors: list[str]
    products: dict[str, list[str]]  # By language.
    articles: dict[str, str]
    scenarios: list[Scenario]


class MadeUpModel(NamedTuple):
    usual_latency_ms: int
    input_price: float  # For a million tokens.
    output_price: float


MODELS = {"made-up-mini": MadeUpModel(600, 0.4, 1.6), "made-up-large": MadeUpModel(1300, 3, 15)}
TOOL_CALL_TOKENS = 20
HANDOVER_TOOL = "transfer_to_human"


class Bot(NamedTuple):
    """A version of the bot, and the chances that one of its answers goes wrong in each way."""

    version: str
    poor: float = 0.1
    cut_off: float = 0.01
    error: float = 0.015

    def answer(self, turn: Turn, details: dict[str, str], random: Random) -> str:
        good = fill(turn.good, details)
        if random.random() < self.cut_off:
            return good[: int(len(good) * random.uniform(0.2, 0.6))].rstrip()
        return fill(turn.poor, details) if turn.poor and random.random() < self.poor else good


OLD_BOT = Bot("2.3.0")
NEW_BOT = Bot("2.4.0", poor=0.3, cut_off=0.35, error=0.03)
FIXED_BOT = Bot("2.4.1", cut_off=0)


@cache
def shop() -> Shop:
    scenarios = [scenario for name in SCENARIO_FILES for scenario in _read(name)["scenarios"]]
    return Shop(**_read("shop"), scenarios=scenarios)


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((files("autopop.demo") / "data" / f"{name}.toml").read_text(encoding="utf-8"))


class ScriptedConversation:
    def __init__(
        self, scenario: Scenario, *, bot: Bot, start: datetime, typing_seconds: float, random: Random
    ) -> None:
        self.scenario, self.bot, self.random = scenario, bot, random
        self.start = self.time = start
        self.typing_seconds = typing_seconds
        self.model = random.choice(list(MODELS))
        self.details = make_details(scenario.language, random)
        self.messages: list[ChatMessage] = []
        self.tags = [scenario.topic]

    def play(self) -> SessionUpdate:
        random = self.random
        self._add("system", shop().system)
        went_well = all(self._play_turn(turn) for turn in self.scenario.turns)
        if random.random() < 0.4:
            self.tags.append("thumbs-up" if went_well else "thumbs-down")
        return SessionUpdate(
            id=f"made-up-{self.start:%m%d-%H%M%S}-{random.getrandbits(16):04x}",
            messages=self.messages,
            user=self.details["customer"],
            tags=self.tags,
            metadata={
                "made_up": True,
                "plan": random.choice(["free", "free", "free", "plus", "plus", "trade"]),
                "channel": random.choice(["web", "web", "web", "ios", "android"]),
                "language": self.scenario.language,
                "bot_version": self.bot.version,
            },
            started_at=self.start,
            ended=True,
        )

    def _play_turn(self, turn: Turn) -> bool:
        """Returns whether the customer got a proper answer, and so carries on."""
        random = self.random
        self._add("user", self._fill(random.choice(turn.user)))
        if random.random() < self.bot.error:
            self._reply(shop().apology, error=random.choice(shop().errors))
            return False
        for tool in turn.tools:
            self._call(tool)
        answer = self.bot.answer(turn, self.details, random)
        articles = [
            {"url": f"https://help.example.com/{name}", "text": shop().articles[name]}
            for name in turn.articles
        ]
        self._reply(answer, context=articles or None)
        self.time += timedelta(seconds=self.typing_seconds * random.uniform(1, 2))
        return answer == self._fill(turn.good)

    def _call(self, tool: ToolUse) -> None:
        call_id = f"call_{self.random.getrandbits(32):08x}"
        function = {"name": tool.name, "arguments": self._fill(json.dumps(tool.arguments))}
        self._reply("", tool_calls=[{"id": call_id, "function": function}])
        self.time += timedelta(milliseconds=self.random.randint(40, 400))
        self._add("tool", self._fill(json.dumps(tool.result)), name=tool.name, tool_call_id=call_id)
        if tool.name == HANDOVER_TOOL:
            self.tags.append("escalated")

    def _reply(self, text: str, **fields: Any) -> None:
        model = MODELS[self.model]
        latency = round(model.usual_latency_ms * self.random.lognormvariate(0, 0.3) + 2 * len(text))
        input_tokens = sum(len(message.content or "") for message in self.messages) // 4
        output_tokens = len(text) // 4 + TOOL_CALL_TOKENS * len(fields.get("tool_calls", []))
        cost = round((input_tokens * model.input_price + output_tokens * model.output_price) / 10**6, 8)
        fields.update(input_tokens=input_tokens, output_tokens=output_tokens, cost=cost)
        self.time += timedelta(milliseconds=latency)
        self._add("assistant", text, model=self.model, latency_ms=latency, **fields)

    def _add(self, role: str, content: str, **fields: Any) -> None:
        fields.update(role=role, content=content, id=f"m{len(self.messages)}", created_at=self.time)
        self.messages.append(ChatMessage(**fields))

    def _fill(self, text: str) -> str:
        return fill(text, self.details)


def fill(text: str, details: dict[str, str]) -> str:
    return Template(text).substitute(details)


def make_details(language: str, random: Random) -> dict[str, str]:
    customer = f"customer-{random.randint(1000, 1250)}"
    return {
        "customer": customer,
        "email": f"{customer}@example.com",
        "order": f"TW-{random.randint(10000, 99999)}",
        "case": f"CASE-{random.randint(1000, 9999)}",
        "product": random.choice(shop().products[language]),
        "price": f"€{random.randint(18, 140)}.{random.choice(['00', '50', '95'])}",
        "carrier": random.choice(["Pigeonwing Post", "Snailfoot Express", "Barrowline"]),
        "weekday": random.choice(["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]),
        "days": str(random.randint(3, 12)),
        "minutes": str(random.choice([5, 10, 15, 20])),
    }
