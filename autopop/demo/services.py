"""Scripts that answer as the demo's two providers, so that it needs no key and no network."""

import re
from typing import Any

from autopop.demo import cases
from autopop.demo.conversation import FIXED_BOT
from autopop.evaluators.judge_presets import PRESETS
from autopop.evaluators.judge_prompt import fill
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
    if not {"expected", "output"} <= texts.keys() or prompt != fill(JUDGE_SETTINGS["prompt"], texts)[0]:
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
    if not (case := cases.by_question().get(question)):
        raise CannotAnswer("The demo's bot is a script that knows only the questions of its own dataset.")
    answer = case.answers[FIXED_BOT]
    return {"output": answer, "usage": _usage(question, answer)}


def _usage(asked: str, answered: str) -> dict[str, int]:
    return {"input_tokens": len(asked) // 4, "output_tokens": len(answered) // 4}
