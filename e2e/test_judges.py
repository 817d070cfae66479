"""A judge from its provider to its retried errors, and the alert for runs that keep failing."""

import re
import threading

import pytest
from playwright.sync_api import expect

from tests.helpers.fake_provider import FakeProvider, content, usual

PROMPT = "Does this apologise? {{ reply }}"


@pytest.fixture
def models():
    with FakeProvider() as server:
        yield server


def append(team, *answers):
    rows = [{"cells": {"said": answer}} for answer in answers]
    team.api.post("/datasets/cases/rows", json={"rows": rows}).raise_for_status()


def test_a_judge_is_set_up_watched_filtered_and_retried(signed_in, team, models):
    page, home, may_answer = signed_in, f"/t/{team.name}", threading.Event()

    def garbles_one(request):
        may_answer.wait(30)
        return content("Hard to say.") if "zebra" in request.text else usual(request)

    models.behaviour = garbles_one
    team.api.post("/datasets", json={"name": "cases", "mode": "message"}).raise_for_status()
    append(team, "From before the config")

    page.goto(f"{home}/evaluators/+new/llm_judge")
    page.get_by_role("link", name="New provider").click()
    page.get_by_label("Name", exact=True).fill("models")
    page.get_by_label("Address").fill(models.url)
    page.get_by_label("API key").fill("sk-made-up-key")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", name="New evaluator")).to_be_visible()
    page.get_by_label("Name", exact=True).fill("apology")
    page.get_by_label("Model", exact=True).fill("small")
    page.get_by_label("Prompt", exact=True).fill(PROMPT)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", name="apology")).to_be_visible()

    page.goto(f"{home}/datasets/cases/configs/+new")
    page.get_by_label("apology", exact=True).check()
    page.locator('[name="use.apology.reply"]').fill("said")
    page.get_by_label("Debounce").fill("0")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()

    append(team, "So sorry about that", "Go away", "A zebra, sorry")
    page.get_by_role("link", name=re.compile(r"^Run \d+")).click()
    expect(page.locator(".progress-line")).to_contain_text("0 of 3 results")
    may_answer.set()
    expect(page.locator(".headline")).to_contain_text("Partial")
    expect(page.locator(".tile")).to_contain_text("50% pass")
    expect(page.locator(".spread")).to_have_text(re.compile(r"Pass\s+1\s+Fail\s+1"))

    results = page.locator("#results tbody tr")
    page.get_by_label("Outcome").select_option("failed")
    page.get_by_role("button", name="Filter").click()
    expect(results).to_have_text([re.compile("Go away")])
    page.get_by_role("link", name="1 error").click()
    expect(results).to_have_text([re.compile("A zebra")])
    results.get_by_role("link").last.click()
    expect(page.locator("#reply")).to_have_text("Hard to say.")
    page.go_back()

    models.behaviour, asked = usual, len(models.requests)
    page.get_by_role("button", name="Retry errors").click()
    expect(page.locator(".headline")).to_contain_text("Completed")
    expect(results).to_have_text([re.compile(r"A zebra.*pass", re.DOTALL)])
    assert len(models.requests) == asked + 1

    page.goto(f"{home}/datasets/cases/configs/checks/")
    plot = page.locator(".chart .u-over")
    plot.click(position={"x": plot.bounding_box()["width"] - 10, "y": 40})
    expect(page).to_have_url(re.compile("evaluator=apology&outcome=scored&since="))
    expect(page.locator("#page")).to_contain_text("Go away")


def test_three_failed_runs_raise_one_alert_and_a_success_resolves_it(signed_in, team, models):
    judge = {"provider": "models", "model": "small", "prompt": PROMPT, "output": "boolean"}
    uses = [{"evaluator": "apology", "column_mapping": {"reply": "said"}}]
    config = {"name": "checks", "evaluators": uses, "auto_run_on_append": True, "debounce_seconds": 0}
    for path, body in {
        "/datasets": {"name": "cases", "mode": "message"},
        "/providers": {"name": "models", "kind": "openai", "base_url": models.url, "api_key": "sk-made-up"},
        "/evaluators": {"name": "apology", "kind": "llm_judge", "settings": judge},
        "/datasets/cases/configs": config,
    }.items():
        team.api.post(path, json=body).raise_for_status()
    models.behaviour = lambda request: content("Hard to say.")
    page = signed_in
    page.goto(f"/t/{team.name}/runs/")
    banners, count = page.locator(".banner"), page.locator(".failing")

    for failures in range(1, 5):
        append(team, f"Answer {failures}")
        expect(count).to_contain_text(f"{failures} failed run")
        expect(banners).to_have_count(int(failures >= 3))
    expect(banners).to_contain_text("3 runs in a row of cases/checks failed")

    models.behaviour = usual
    append(team, "So sorry")
    expect(banners).to_have_count(0)
    expect(count).to_have_count(0)
    (alert,) = team.api.get("/alerts").json()["items"]
    assert alert["resolved_at"]
