"""A dataset replayed, from the browser, against a really traced bot that reports back to autopop."""

import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from e2e.harness import post, wait_for
from tests.helpers.chats import chat
from tests.helpers.fake_provider import FakeProvider, content

BOT = Path(__file__).with_name("replayed_bot.py")
RECORDED = {"Where is my parcel?": "I am sorry, it is late.", "Can I return it?": "So sorry, of course."}
FRESH = {"Where is my parcel?": "I am sure it is late.", "Can I return it?": "Yes, and sorry."}


@pytest.fixture
def bot(server, team):
    """Its address."""
    with FakeProvider() as model:
        model.behaviour = lambda request: content(FRESH.get(request.text, "Hello."))
        environment = {
            "PATH": os.environ["PATH"],
            "OPENAI_BASE_URL": model.url,
            "OPENAI_API_KEY": "made-up",
            "OTEL_SERVICE_NAME": "bot",
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.url,
            "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{team.key}",
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "span_only",
        }
        with subprocess.Popen(
            [sys.executable, "-P", BOT], env=environment, stdout=subprocess.PIPE
        ) as process:
            try:
                yield f"http://127.0.0.1:{int(process.stdout.readline())}/chat"
            finally:
                process.terminate()


def test_a_replay_shows_a_broken_rows_diff_and_feeds_no_rule(signed_in, team, bot):
    def get(path):
        return team.api.get(path).raise_for_status().json()

    def replayed_sessions():
        return [each["id"] for each in get("/sources/bot/sessions")["items"] if "replay" in each["id"]]

    post(team, "/sources", name="bot")
    post(team, "/datasets", name="cases", mode="message")
    post(team, "/datasets/cases/rules", name="all", source="bot", quiet_seconds=0)
    post(team, "/providers", name="staging", kind="http", base_url=bot, api_key="")
    post(team, "/evaluators", name="polite", kind="contains", settings={"text": "sorry"})
    post(team, "/datasets/cases/configs", name="recorded", evaluators=[{"evaluator": "polite"}])
    post(
        team,
        "/sources/bot/sessions",
        sessions=[{"id": asked, "messages": chat(asked, said)} for asked, said in RECORDED.items()],
    )
    wait_for(lambda: get("/datasets/cases")["row_count"] == 2)
    before = post(team, "/datasets/cases/configs/recorded/runs", type="full")["id"]
    wait_for(lambda: get(f"/runs/{before}")["status"] == "completed")

    page = signed_in
    page.goto(f"/t/{team.name}/datasets/cases/configs/")
    page.get_by_role("link", name="New config").click()
    page.get_by_role("checkbox", name="polite").check()
    page.get_by_label("Answers to score").select_option("staging")
    expect(page.get_by_label("Column or path for its output")).to_have_value("candidate.output")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Score all rows").click()
    expect(page.get_by_text("Completed", exact=True)).to_be_visible()
    expect(page.locator("#results")).to_contain_text("I am sure it is late.")
    page.get_by_role("link", name="Compare", exact=True).click()
    page.get_by_role("link", name=f"Compare with run {before}", exact=True).click()
    page.get_by_role("link", name="1 broken").click()
    expect(page.locator("del", has_text="sorry")).to_be_visible()
    expect(page.locator("ins", has_text="sure")).to_be_visible()

    # A replay's trace has no root span, so a worker derives it a few seconds later.
    wait_for(lambda: len(replayed_sessions()) == 2)
    # A real user's request comes after the replays, so once the rule has taken it, it has read them too.
    httpx.post(
        bot, json={"messages": [{"role": "user", "content": "Hi"}]}, trust_env=False
    ).raise_for_status()
    wait_for(lambda: any(row["cells"]["input"] == "Hi" for row in get("/datasets/cases/rows")["items"]))
    assert get("/datasets/cases")["row_count"] == 3
    assert get("/sources/bot/sessions/chat-1")["message_count"] == 2
    replayed = replayed_sessions()
    answers = {get(f"/sources/bot/sessions/{each}")["messages"][-1]["content"] for each in replayed}
    assert answers == set(FRESH.values())
    assert get(f"/datasets/cases/rules/all/explain?session={replayed[0]}")["place"] == "replay"
