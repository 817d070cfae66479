"""An experiment with trials, watched in the browser while its answers come."""

from playwright.sync_api import expect

from e2e.harness import post

ANSWERS = {
    "Where is my parcel?": ["Sorry, it is late.", "Sorry, it comes on Monday.", "I am sorry, it is late."],
    "Can I return it?": ["Yes, and sorry.", "Read the terms.", "Sorry, of course."],
    "Why was I charged twice?": ["No idea.", "Ask your bank.", None],
}


def test_the_page_follows_the_answers_and_leads_to_the_flaky_row(signed_in, team):
    post(team, "/datasets", name="cases")
    post(
        team,
        "/datasets/cases/rows",
        rows=[{"cells": {"input": each, "output": "Sorry."}} for each in ANSWERS],
    )
    post(team, "/evaluators", name="polite", kind="contains", settings={"text": "sorry"})
    post(team, "/evaluators", name="short", kind="length", settings={"max": 100})
    evaluators = [{"evaluator": "polite"}, {"evaluator": "short"}]
    post(team, "/datasets/cases/configs", name="checks", evaluators=evaluators)
    runs = "/datasets/cases/configs/checks/runs"
    post(team, runs, type="full")
    metadata = {"commit": "4f2a9c1", "link": "https://example.com/pull/7"}
    run = post(team, runs, answers="client", trials=3, name="A shorter prompt", metadata=metadata)["id"]

    page = signed_in
    page.goto(f"/t/{team.name}/runs/")
    page.get_by_placeholder("Name or metadata").fill("4f2a")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=f"Run {run}", exact=True).click()
    expect(page.locator("#awaiting")).to_contain_text("None has come yet")

    answers = [
        {
            "row_id": task["row_id"],
            "trial": task["trial"],
            "output": ANSWERS[task["cells"]["input"]][task["trial"] - 1],
        }
        for task in team.api.get(f"/runs/{run}/tasks").json()["items"]
    ]
    post(team, f"/runs/{run}/answers", answers=answers)
    expect(page.locator("#results").get_by_text("Flaky")).to_have_count(1)
    expect(page.locator("#awaiting")).to_have_count(0)
    expect(page.get_by_text("from 3 rows")).to_have_count(2)
    page.get_by_role("link", name="1 flaky row").click()
    expect(page.locator("#results tbody tr")).to_have_count(3)
    page.locator("#results tbody tr", has_text="Read the terms.").get_by_role("link").last.click()
    expect(page.locator("#fresh")).to_have_text("Read the terms.")
    page.locator("#trials a").last.click()
    expect(page.locator("#fresh")).to_have_text("Sorry, of course.")
