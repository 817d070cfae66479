"""The demo's judge and bot. They are scripts behind two views, and runs call them like any other provider."""

import re
from functools import cache
from random import Random
from typing import NamedTuple

from django.http import HttpRequest, JsonResponse
from django.utils.crypto import constant_time_compare, salted_hmac
from django.views.decorators.csrf import csrf_exempt

from autopop.demo.conversations import FIXED_BOT, NEW_BOT, OLD_BOT, Bot, Scenario, fill, make_details, shop
from autopop.evaluators import judge_prompt
from autopop.evaluators.judge_presets import PRESETS
from autopop.models import Provider, ProviderKind
from autopop.teams import secrets
from autopop.text.jsontext import as_text, parse

SEED = 1
JUDGE_SETTINGS = PRESETS["correctness"].settings

_TAGGED_VALUE = re.compile(r'<(data-\w+) name="(\w+)">\n(.*?)\n</\1>', re.DOTALL)


class ReleaseCase(NamedTuple):
    scenario: Scenario
    expected: str
    answers: dict[Bot, str]


@cache
def cases_by_question() -> dict[str, ReleaseCase]:
    """One case for each way to open a conversation, with the answer of each version of the bot."""
    random, cases = Random(SEED), {}
    for scenario in shop().scenarios:
        turn = scenario.turns[0]
        for question in turn.user:
            details = make_details(scenario.language, random)
            answers = {bot: bot.answer(turn, details, random) for bot in (OLD_BOT, NEW_BOT, FIXED_BOT)}
            cases[fill(question, details)] = ReleaseCase(scenario, fill(turn.good, details), answers)
    return cases


def point_providers_at(web_url: str) -> None:
    """Give the demo's providers the address of these views, which changes with the web server's port."""
    for provider in Provider.objects.filter(is_builtin=True):
        provider.base_url = f"{web_url}/demo/{'bot' if provider.kind == ProviderKind.HTTP else 'judge'}"
        provider.encrypted_key = secrets.encrypt(_api_key())
        provider.save(update_fields=["base_url", "encrypted_key"])


@csrf_exempt
def judge(request: HttpRequest, path: str) -> JsonResponse:
    """It only compares two texts, so it refuses every prompt but the one that asks for that."""
    if not _has_key(request):
        return JsonResponse({"error": "Only the demo's own provider has the key."}, status=401)
    prompt = as_text(parse(request.body).get("messages", [{}])[-1].get("content", ""))
    texts = {name: text for _, name, text in _TAGGED_VALUE.findall(prompt)}
    known_prompt, _ = judge_prompt.fill(JUDGE_SETTINGS["prompt"], texts)
    if not {"expected", "output"} <= texts.keys() or prompt != known_prompt:
        return _cannot_answer("The demo's judge is a script that knows only the Correctness prompt.")
    if is_correct := texts["output"] == texts["expected"]:
        finding = "says all that the reference says"
    elif texts["expected"].startswith(texts["output"]):
        finding = "starts like the reference, but stops before its end"
    else:
        finding = "is not what the reference says"
    content = as_text({"reason": f"Scripted verdict: the answer {finding}.", "verdict": is_correct})
    return JsonResponse({"choices": [{"message": {"content": content}}], "usage": _usage(prompt, content)})


@csrf_exempt
def bot(request: HttpRequest) -> JsonResponse:
    if not _has_key(request):
        return JsonResponse({"error": "Only the demo's own provider has the key."}, status=401)
    question = as_text(parse(request.body).get("input", ""))
    if not (case := cases_by_question().get(question)):
        return _cannot_answer("The demo's bot is a script that knows only the questions of its own dataset.")
    answer = case.answers[FIXED_BOT]
    return JsonResponse({"output": answer, "usage": _usage(question, answer)})


def _api_key() -> str:
    return salted_hmac("autopop.demo", "api key", algorithm="sha256").hexdigest()


def _has_key(request: HttpRequest) -> bool:
    return constant_time_compare(request.headers.get("Authorization", ""), f"Bearer {_api_key()}")


def _cannot_answer(reason: str) -> JsonResponse:
    return JsonResponse({"error": f"{reason} Add a provider of your own."}, status=400)


def _usage(asked: str, answered: str) -> dict[str, int]:
    return {"input_tokens": len(asked) // 4, "output_tokens": len(answered) // 4}
