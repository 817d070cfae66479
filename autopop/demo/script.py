"""The made-up shop and its scenarios, read from data/. In their text, `$name` is a detail that varies."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from pydantic import BaseModel, ConfigDict

SCENARIO_FILES = ("orders", "help", "languages")


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ToolUse(Part):
    name: str
    arguments: dict[str, Any]
    result: dict[str, Any]


class Turn(Part):
    user: list[str]  # ways to say it
    articles: list[str] = []
    tools: list[ToolUse] = []
    good: str
    poor: str | None = None  # after which the customer leaves


class Scenario(Part):
    topic: str
    language: str = "en"
    weight: int = 1
    turns: list[Turn]


class Shop(Part):
    system: str
    apology: str
    errors: list[str]
    products: dict[str, list[str]]  # by language
    articles: dict[str, str]
    scenarios: list[Scenario]


@cache
def shop() -> Shop:
    scenarios = [scenario for name in SCENARIO_FILES for scenario in _read(name)["scenarios"]]
    return Shop(**_read("shop"), scenarios=scenarios)


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads((files("autopop.demo") / "data" / f"{name}.toml").read_text(encoding="utf-8"))
