"""Scripts that answer as the demo's two providers, so that it needs no key and no network."""

import re
from functools import cache
from random import Random
from typing import Any, NamedTuple

from autopop.demo.conversations import FIXED_BOT, NEW_BOT, OLD_BOT, Bot, Scenario, fill, make_details, shop
from autopop.evaluators import judge_prompt
from autopop.evaluators.judge_presets import PRESETS
from autopop.runs.remote.scripts import CannotAnswer, script
from autopop.text.jsontext import as_text

JUDGE_URL = "https://scripted-judge.invalid/v1"
BOT_URL = "https://made-up-shop-bot.invalid/chat"
JUDGE_SETTINGS = PRESETS["correctness"].settings

_FENCED = re.compile(r'<(data-\w+) name="(\w+)">\n(.*?)\n</\1>', re.DOTALL)


@script(JUDGE_URL)
def judge(request: dict[str, Any]) -> dict[str, Any]:
    """It only compares two texts, so it gives no verdict on any other question."""
    prompt = as_text(request.get("messages", [{}])[-1].get("content", ""))
    texts = {name: text for _, name, text in _FENCED.findall(prompt)}
    if (
        not {"expected", "output"} <= texts.keys()
        or prompt != judge_prompt.fill(JUDGE_SETTINGS["prompt"], texts)[0]
    ):
        raise CannotAnswer("The demo's judge is a script that knows only the Correctness prompt.")
    if is_correct := texts["output"] == texts["expected"]:
        finding = "says all that the reference says"
    elif texts["expected"].startswith(texts["output"]):
        finding = "starts like the reference, but stops before its end"
    else:
        finding = "is not what the reference says"
    content = as_text({"reason": f"Scripted verdict: the answer {finding}.", "verdict": is_correct})
    return {"choices": [{"message": {"content": content}}], "usage": _usage(prompt, content)}


@script(BOT_URL)
def fixed_bot(request: dict[str, Any]) -> dict[str, Any]:
    question = as_text(request.get("input", ""))
    if not (case := by_question().get(question)):
        raise CannotAnswer("The demo's bot is a script that knows only the questions of its own dataset.")
    answer = case.answers[FIXED_BOT]
    return {"output": answer, "usage": _usage(question, answer)}


def _usage(asked: str, answered: str) -> dict[str, int]:
    return {"input_tokens": len(asked) // 4, "output_tokens": len(answered) // 4}


SEED = 1


class ReleaseCase(NamedTuple):
    scenario: Scenario
    expected: str
    answers: dict[Bot, str]


@cache
def by_question() -> dict[str, ReleaseCase]:
    random, cases = Random(SEED), {}
    for scenario in shop().scenarios:
        turn = scenario.turns[0]
        for question in turn.user:
            details = make_details(scenario.language, random)
            answers = {bot: bot.answer(turn, details, random) for bot in (OLD_BOT, NEW_BOT, FIXED_BOT)}
            cases[fill(question, details)] = ReleaseCase(scenario, fill(turn.good, details), answers)
    return cases
