"""The Connect page's snippets, run as they are shown, and real instrumentations behind them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from e2e.harness import wait_for
from tests.helpers.fake_provider import FakeProvider, raw

APP = Path(__file__).with_name("instrumented_app.py")
CALL = {"id": "call_1", "type": "function", "function": {"name": "find_order", "arguments": '{"id": 7}'}}
TRANSCRIPT = [
    ("system", "You help shoppers."),
    ("user", "Cancel order 7."),
    ("assistant", ""),
    ("tool", "Not sent yet"),
    ("assistant", "Shall I cancel it?"),
    ("user", "yes"),
    ("assistant", "And refund your card?"),
    ("user", "yes"),
    ("assistant", "Done."),
]


def model(request):
    text = TRANSCRIPT[len(request.json["messages"])][1]
    message = {"role": "assistant"} | ({"content": text} if text else {"tool_calls": [CALL]})
    choice = {"index": 0, "message": message, "finish_reason": "stop" if text else "tool_calls"}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    return raw({"id": "c", "model": "made-up", "choices": [choice], "usage": usage})


def run(*command, **variables):
    environment = {"PATH": os.environ["PATH"], **variables}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert ("Traceback" in done.stderr) is False, done.stderr


@pytest.fixture
def snippet(signed_in, team):
    """Opens a new source's Connect page. Gives the text of a snippet."""
    team.api.post("/sources", json={"name": "bot"}).raise_for_status()
    signed_in.goto(f"/t/{team.name}/sources/bot/")
    signed_in.get_by_role("link", name="Connect your app").click()
    return lambda name: signed_in.locator(f"#{name}").text_content()


@pytest.mark.parametrize("makes_key", [True, False])
def test_the_snippets_run_as_shown_and_the_wait_turns_into_a_link(page, team, snippet, makes_key):
    variables = {} if makes_key else {"AUTOPOP_KEY": team.key}
    if makes_key:
        page.get_by_role("button", name="Create an ingest key").click()
        expect(page.locator("#key")).to_be_visible()
    expect(page.get_by_text("Waiting for the first conversation…")).to_be_visible()
    run("sh", "-c", snippet("curl"), **variables)
    expect(page.get_by_role("link", name="Open the latest conversation")).to_be_visible()
    run(sys.executable, "-c", snippet("python"), **variables)
    sessions = team.api.get("/sources/bot/sessions").json()["items"]
    assert {each["id"]: each["message_count"] for each in sessions} == {"example-1": 2, "example-2": 2}


def test_choosing_a_framework_shows_its_recipe_alone_and_lasts_when_a_key_is_made(page, snippet):
    page.get_by_text("Pydantic AI", exact=True).click()
    page.get_by_role("button", name="Create an ingest key").click()
    expect(page.locator("#pydantic-ai-exports")).to_contain_text(snippet("key"))
    shown = page.locator(".ways pre:visible").evaluate_all("(snippets) => snippets.map((each) => each.id)")
    assert shown == [f"pydantic-ai-{part}" for part in ("install", "exports", "setup", "turn")]


@pytest.mark.parametrize(
    ("instrumentation", "capture"),
    [
        ("opentelemetry.instrumentation.genai.openai", "span_only"),
        ("opentelemetry.instrumentation.genai.openai", "event_only"),
        ("openinference.instrumentation.openai", ""),
    ],
)
def test_a_real_instrumented_app_yields_its_transcript(team, snippet, instrumentation, capture):
    questions = [text for role, text in TRANSCRIPT if role == "user"]
    with FakeProvider() as provider:
        provider.behaviour = model
        run(
            *("sh", "-c", f'{snippet("opentelemetry")}\nexec "$@"', "sh"),
            *(sys.executable, "-P", APP, instrumentation, *questions),
            AUTOPOP_KEY=team.key,
            OPENAI_BASE_URL=provider.url,
            OPENAI_API_KEY="made-up",
            OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=capture,
        )

    def messages():
        return team.api.get("/sources/bot/sessions/chat-1").json().get("messages", [])

    wait_for(lambda: [(each["role"], each["content"]) for each in messages()] == TRANSCRIPT, explain=messages)
    found = messages()
    (call,) = found[2]["tool_calls"]
    assert call["function"]["name"] == "find_order"
    assert json.loads(call["function"]["arguments"]) == {"id": 7}
    assert found[3]["tool_call_id"] == call["id"] == "call_1"
    assert sum(each["tokens"] or 0 for each in found) == 4 * 120
    assert len(team.api.get("/sources/bot/sessions").json()["items"]) == 1


def test_a_chunked_body_is_read(server, team):
    answer = team.api.post(
        f"{server.url}/v1/traces",
        content=iter([b'{"resourceSpans": [{"scopeSpans"', b': [{"spans": [{}]}]}]}']),
        headers={"Content-Type": "application/json; charset=utf-8"},
    )
    assert answer.request.headers["Transfer-Encoding"] == "chunked"
    assert answer.json()["partialSuccess"]["rejectedSpans"] == "1"
