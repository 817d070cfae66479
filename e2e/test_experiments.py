"""An experiment with trials, watched in the browser while its answers come."""

from playwright.sync_api import expect

from e2e.harness import answers as is_up
from e2e.harness import is_alive, post, wait_for
from e2e.steps import set_up
from tests.helpers import fake_provider as fake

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

    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(f"/t/{team.name}/runs/")
    expect(page.get_by_role("link", name=f"Compare run {run} with…")).to_be_in_viewport(ratio=1)


def test_each_answer_gets_one_verdict_through_a_kill_of_the_workers_and_web_server(server, team):
    def get(path):
        return team.api.get(path).raise_for_status().json()

    with fake.FakeProvider() as models:
        models.behaviour = lambda _: fake.hang()
        set_up(team, models, auto_run_on_append=False)
        post(team, "/datasets/cases/rows", rows=[{"cells": {"input": each}} for each in ANSWERS])
        config = get("/datasets/cases/configs")["items"][0]["name"]
        run = post(team, f"/datasets/cases/configs/{config}/runs", answers="client", trials=2)["id"]
        tasks = get(f"/runs/{run}/tasks")["items"]
        answers = [{"row_id": each["row_id"], "trial": each["trial"], "output": "sorry"} for each in tasks]
        post(team, f"/runs/{run}/answers", answers=answers[:3])
        wait_for(lambda: models.requests)
        killed = [*server.launcher.family("cluster"), *server.launcher.family("web server")]
        for process in killed:
            process.kill()
        wait_for(lambda: not any(map(is_alive, killed)))
        models.behaviour = fake.usual
        wait_for(lambda: is_up(f"{server.url}/healthz"))

        assert get(f"/runs/{run}/tasks")["items"] == tasks[3:]
        assert post(team, f"/runs/{run}/answers", answers=answers)["repeated"] == 3
        wait_for(lambda: get(f"/runs/{run}")["status"] == "completed", seconds=120)
    assert len(get(f"/runs/{run}/results")["items"]) == 2 * len(tasks)
    assert get(f"/runs/{run}/gate")["passed"]
