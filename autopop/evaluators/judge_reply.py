"""Finds the answer in what a model wrote. Where that is in doubt it gives an error, and never guesses."""

import json
import re
from typing import Any

from autopop.evaluators.base import CannotScore
from autopop.evaluators.service import quoted

# Each can cost a pass over the text, so a limit on them keeps the time linear.
MAX_FALSE_STARTS = 20

_DECODER = json.JSONDecoder(strict=False)  # which takes raw newlines inside strings
_OBJECT_START = re.compile(r'\{\s*"')
_VERDICT_KEY = re.compile(r'"verdict"\s*:', re.IGNORECASE)
_THINKING_START = re.compile(r"\s*<(think|thinking|thought|reasoning)>")


def read_answer(reply: str) -> dict[str, Any]:
    """The object that holds `verdict`, with its keys in lower case."""
    text = _after_thinking(reply)
    answers, end = _answers_in(text)
    if not answers or _VERDICT_KEY.search(text, end):
        raise CannotScore(f"The reply holds no whole JSON object with a “verdict”: {quoted(reply)}")
    # An earlier object is a draft or a quotation, if the reply ends on the last.
    if text[end:].strip("` \r\n\t") and any(each["verdict"] != answers[-1]["verdict"] for each in answers):
        raise CannotScore(f"The reply holds verdicts that disagree: {quoted(reply)}")
    return answers[-1]


def _after_thinking(text: str) -> str:
    position = 0
    while start := _THINKING_START.match(text, position):
        closing = f"</{start[1]}>"
        if (found := text.find(closing, start.end())) < 0:
            raise CannotScore("The reply was cut off while the model was still thinking. Raise max tokens.")
        position = found + len(closing)
    # Some chat templates open the block themselves, so the reply only closes it.
    if not position and not text.lstrip().startswith(("{", "```")):
        return text.split("</think>", 1)[-1]
    return text[position:]


def _answers_in(text: str) -> tuple[list[dict[str, Any]], int]:
    """The outermost objects that have a verdict, and where the last of them ends."""
    answers = []
    position = end = false_starts = 0
    while false_starts < MAX_FALSE_STARTS and (start := _OBJECT_START.search(text, position)):
        try:
            found, position = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            false_starts += 1
            position = start.end()
            # What follows a broken answer's opening may be a verdict that it quotes.
            if text.startswith('reason"', position) and text[: start.start()].strip() in (
                "",
                "```json",
                "```",
            ):
                raise CannotScore(f"The reply's JSON is broken or cut off: {quoted(text)}") from error
            continue
        fields = {name.lower(): value for name, value in found.items()}
        if "verdict" in fields:
            answers.append(fields)
            end = position
    return answers, end
