"""One question for each way to open a conversation, with the answers of each version of the bot."""

from functools import cache
from random import Random
from typing import NamedTuple

from autopop.demo.conversation import FIXED_BOT, NEW_BOT, OLD_BOT, Bot, fill, make_details
from autopop.demo.script import Scenario, shop

SEED = 1


class Case(NamedTuple):
    scenario: Scenario
    expected: str
    answers: dict[Bot, str]


@cache
def by_question() -> dict[str, Case]:
    random, cases = Random(SEED), {}
    for scenario in shop().scenarios:
        turn = scenario.turns[0]
        for question in turn.user:
            details = make_details(scenario.language, random)
            answers = {bot: bot.answer(turn, details, random) for bot in (OLD_BOT, NEW_BOT, FIXED_BOT)}
            cases[fill(question, details)] = Case(scenario, fill(turn.good, details), answers)
    return cases
