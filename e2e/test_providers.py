"""Judges and replays under real workers, against a server that answers as today's providers do."""

import json
import re
from collections import Counter

import pytest

from autopop.evaluators.base import CannotScore
from e2e.harness import post, wait_for
from tests.helpers import fake_provider as fake
from tests.helpers import provider_replies as replies
from tests.helpers.official_types import problems_under_its_version, problems_with

PROVIDERS = {
    "chat": {"kind": "openai"},
    "responses": {"kind": "openai", "api": "responses"},
    "anthropic": {"kind": "anthropic"},
}
EFFORT = {
    "chat": {"reasoning_effort": "low"},
    "responses": {"reasoning_effort": "low", "text": {"verbosity": "low"}},
    "anthropic": {"output_config": {"effort": "low"}},
}
ORDER = {"type": "object", "properties": {"id": {"type": "integer"}}}
TOOLS = [
    {"type": "function", "function": {"name": "find", "description": "Finds an order.", "parameters": ORDER}},
    {"function": {"name": "hang_up"}},
]
HISTORY = [
    {"role": "assistant", "content": "Hello!"},
    {"role": "user", "content": "Order 7?"},
    {"role": "assistant", "content": "Looking.", "tool_calls": [{"name": "find", "arguments": {"id": 7}}]},
    {"role": "tool", "content": "Sent"},
    {"role": "assistant", "tool_calls": [{"name": "find", "arguments": "not JSON"}]},
]
every_api = pytest.mark.parametrize("api", PROVIDERS)


@pytest.fixture
def models():
    with fake.FakeProvider() as server:
        yield server


class Bench:
    """A team with one provider and one dataset."""

    def __init__(self, team, models, api, *texts):
        self.team = team
        post(team, "/providers", name="models", base_url=models.url, api_key="made-up", **PROVIDERS[api])
        post(team, "/evaluators", name="sorry", kind="contains", settings={"text": "sorry"})
        post(team, "/datasets", name="cases")
        cells = {"history": HISTORY, "system": "Be brief.", "expected": "sorry"}
        post(team, "/datasets/cases/rows", rows=[{"cells": cells | {"input": t, "output": t}} for t in texts])

    def score(self, name, kind="llm_judge", **settings):
        settings |= {"prompt": "Kind? {{ output }}"} if kind == "llm_judge" else {}
        settings = {"provider": "models"} | ({} if kind == "http" else {"model": "gpt-4o"}) | settings
        post(self.team, "/evaluators", name=name, kind=kind, settings=settings)
        return self._start(name, evaluators=[{"evaluator": name}])

    def replay(self, name, **settings):
        candidate = {"provider": "models", "model": "gpt-4o"} | settings
        return self._start(name, evaluators=[{"evaluator": "sorry"}], candidate=candidate)

    def _start(self, name, **config):
        post(self.team, "/datasets/cases/configs", name=name, **config)
        return post(self.team, f"/datasets/cases/configs/{name}/runs", type="full")["id"]

    def get(self, path):
        return self.team.api.get(path).raise_for_status().json()

    def results(self, run):
        """Wait for the run's end, and return its results in the order of the rows."""
        wait_for(lambda: self.get(f"/runs/{run}")["finished_at"], explain=lambda: self.get(f"/runs/{run}"))
        return sorted(self.get(f"/runs/{run}/results")["items"], key=lambda each: each["row_id"])

    def waits_because(self, run):
        waits = wait_for(lambda: [w for w in self.get(f"/runs/{run}")["waits"] if w["cause"] == "provider"])
        return waits[0]["reason"]

    def edit_provider(self, **changes):
        self.team.api.patch("/providers/models", json=changes).raise_for_status()


@every_api
def test_every_request_fits_the_official_types(team, models, api):
    def refuses_all_it_can(request):
        body = request.json
        if body["model"] == "plain" and "temperature" not in body:
            if request.is_structured:
                return fake.rejects_format()
            if "system" in body or '"role": "system"' in json.dumps(body):
                return fake.status(400, message="System role not supported")
        return replies.current_model(request)

    models.behaviour = refuses_all_it_can
    bench, options = Bench(team, models, api, "So sorry"), {"temperature": 0.5, "max_tokens": 99}
    runs = [
        bench.score("plain", model="plain", **options),
        bench.score("label", output="label", labels=["True", "False"], extra_body=EFFORT[api]),
        bench.replay("tools", tools=TOOLS, **options),
        bench.replay("history", extra_body=EFFORT[api]),
    ]
    if api != "anthropic":
        runs += [bench.replay("no-system", model="plain"), bench.score("near", "embedding_similarity")]
    for run in runs:
        (result,) = bench.results(run)
        assert result["status"] == "scored", result["reason"]

    current = models.requests
    if api == "anthropic":
        assert problems_under_its_version(models.requests) == []
        # The current package is for a later version of the API, which has no temperature.
        current = [each for each in current if "temperature" not in each.json]
    assert [p for each in current for p in problems_with(each.path, each.json)] == []
    # The plain judge went through every fallback: the temperature, two formats, the system role, the limit.
    judged = [each for each in models.requests if each.json["model"] == "plain" and "Kind?" in str(each.json)]
    assert len(judged) == (6 if api == "chat" else 5)


@every_api
def test_a_failure_inside_a_200_is_tried_again_or_has_its_cause_and_is_never_an_answer(team, models, api):
    cases = {
        f"Case {number}.": (answer, fault, cause)
        for number, (its_api, answer, fault, cause) in enumerate(replies.FAILURES)
        if its_api == api
    }
    seen = Counter()

    def fail_first(request):
        """A row's first request from each caller fails. It would be scored if it were sent again."""
        text = next((each for each in cases if each in json.dumps(request.json)), None)
        seen[text, request.json["model"]] += 1
        if text and seen[text, request.json["model"]] == 1:
            return cases[text][0]
        return fake.verdict(True, reason="sorry")

    models.behaviour = fail_first
    bench = Bench(team, models, api, *cases)
    for run in (bench.score("judge"), bench.replay("replay", model="next")):
        for result, (_, fault, cause) in zip(bench.results(run), cases.values(), strict=True):
            if fault is CannotScore:
                assert re.search(cause, result["reason"])
                assert result["status"] == "error"
            else:
                assert result["passed"] is True, cause


@pytest.mark.parametrize(
    ("api", "refusal", "cause", "remedy"),
    [
        (
            "anthropic",
            replies.NO_WORKSPACE,
            "workspace-id",
            {"headers": {"anthropic-workspace-id": "wrkspc_1"}},
        ),
        ("chat", replies.NO_CHAT, "API to Responses", {"api": "responses"}),
    ],
)
def test_runs_wait_until_the_provider_is_set_up_as_it_asks(team, models, api, refusal, cause, remedy):
    def behaviour(request):
        is_right = request.is_responses or request.headers["anthropic-workspace-id"] == "wrkspc_1"
        return fake.verdict(True, reason="sorry") if is_right else refusal

    models.behaviour = behaviour
    bench = Bench(team, models, api, "One", "Two")
    runs = [bench.score("judge"), bench.replay("replay")]
    for run in runs:
        assert cause in bench.waits_because(run)
        assert bench.get(f"/runs/{run}/results")["items"] == []
    bench.edit_provider(**remedy)
    assert [each["passed"] for run in runs for each in bench.results(run)] == [True] * 4


def test_an_html_page_pauses_every_kind_of_call_and_replaces_no_score(team, models):
    def behaviour(request):
        is_bot = "session_id" in request.json
        return fake.raw({"output": "sorry"}) if is_bot else fake.usual(request)

    def passed():
        return [bench.get(f"/datasets/cases/configs/{name}/summary")["evaluators"] for name in names]

    models.behaviour = behaviour
    bench = Bench(team, models, "chat", "sorry", "So sorry")
    post(team, "/providers", name="own", kind="http", base_url=models.url)
    names = ["judge", "near", "service", "model", "bot"]
    runs = [
        bench.score("judge"),
        bench.score("near", "embedding_similarity"),
        bench.score("service", "http", provider="own"),
        bench.replay("model"),
        bench.replay("bot", provider="own"),
    ]
    assert {each["status"] for run in runs for each in bench.results(run)} == {"scored"}
    before = passed()

    models.behaviour = lambda request: replies.PAGE
    runs = [post(team, f"/datasets/cases/configs/{n}/runs", type="full", fresh=True)["id"] for n in names]
    for run in runs:
        assert "an HTML page, “Sign in”" in bench.waits_because(run)
    assert passed() == before

    models.behaviour = behaviour
    assert {each["status"] for run in runs for each in bench.results(run)} == {"scored"}


def test_hidden_reasoning_at_list_price_uses_up_a_budget(team, models):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 101_000}
    models.behaviour = lambda request: fake.content(replies.FRAGMENT, usage=usage)
    bench = Bench(team, models, "chat", "One")
    team.api.patch("/budget", json={"daily_cost_budget": 1}).raise_for_status()
    bench.results(bench.score("first"))
    assert bench.get("/budget")["tokens_today"] == 101_000
    assert bench.get("/budget")["cost_today"] == pytest.approx(1.0025)
    second = bench.replay("second")
    wait_for(lambda: [each["cause"] for each in bench.get(f"/runs/{second}")["waits"]] == ["budget"])
    assert len(models.requests) == 1
