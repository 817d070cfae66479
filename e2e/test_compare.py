import re

import pytest
from playwright.sync_api import expect

from autopop.analysis.reports import MAX_INLINE_RESULTS
from e2e.harness import post, wait_for


@pytest.fixture
def baseline(team):
    """A finished run on the column `old`, in which all twelve rows pass."""

    post(team, "/datasets", name="cases")
    cells = [
        {
            "old": f"So sorry about {n}",
            "new": f"So what about {n}" if n < 8 else "Sorry",
            "model": f"m{n // 6}",
        }
        for n in range(12)
    ]
    post(team, "/datasets/cases/rows", rows=[{"cells": each} for each in cells])
    post(team, "/evaluators", name="polite", kind="contains", settings={"text": "sorry"})
    post(team, "/datasets/cases/configs", name="checks", evaluators=reading("old"))
    run = post(team, "/datasets/cases/configs/checks/runs", type="full")["id"]
    wait_for(lambda: team.api.get(f"/runs/{run}").json()["status"] == "completed")
    return run


def reading(column):
    return [{"evaluator": "polite", "column_mapping": {"output": column}}]


def score_instead(team, column):
    team.api.patch("/datasets/cases/configs/checks", json={"evaluators": reading(column)}).raise_for_status()


def test_a_baseline_made_on_a_runs_page_gates_the_next_run(signed_in, team, baseline):
    page = signed_in
    page.goto(f"/t/{team.name}/runs/{baseline}/")
    page.get_by_role("link", name="Make baseline").click()
    page.get_by_role("button", name="Make baseline").click()
    expect(page.get_by_text("Baseline: main")).to_be_visible()

    for row in team.api.get("/datasets/cases/rows").json()["items"][:5]:
        team.api.patch(f"/datasets/cases/rows/{row['id']}", json={"cells": {"old": "No"}}).raise_for_status()
    run = post(team, "/datasets/cases/configs/checks/runs", type="full")["id"]
    wait_for(lambda: team.api.get(f"/runs/{run}").json()["status"] == "completed")
    page.goto(f"/t/{team.name}/runs/{run}/compare/")
    page.get_by_role("link", name="the baseline “main”").click()
    expect(page.locator("#gate")).to_contain_text("The gate fails")
    expect(page.locator("#difference-polite .label")).to_have_text(["5 broken", "No clear change"])

    page.goto(team.api.get(f"/runs/{run}/gate?baseline=main&allow_noise=true").json()["url"])
    page.get_by_role("link", name="0 fixed").click()
    expect(page.locator("#gate")).to_contain_text("The gate passes")


def test_a_breakdown_opens_its_rows_and_a_run_opens_its_diffs(signed_in, team, baseline):
    page, config = signed_in, f"/t/{team.name}/datasets/cases/configs/checks/"
    score_instead(team, "new")
    page.goto(config)
    page.get_by_role("button", name="Score all rows").click()
    page.get_by_role("link", name="Compare", exact=True).click()
    page.get_by_role("link", name=f"Compare with run {baseline}", exact=True).click()
    expect(page.locator("#difference-polite")).to_contain_text("12 against 4 of 12")
    page.get_by_role("link", name="8 broken").click()
    expect(page.locator(".paired del")).to_have_text(["sorry"] * 8)
    expect(page.locator(".paired ins")).to_have_text(["what"] * 8)

    page.goto(config)
    page.get_by_label("Break down by").select_option("column.model")
    page.get_by_role("button", name="Break down").click()
    expect(page.locator("#breakdown td.group-name")).to_have_text(["m0", "m1"])
    page.locator("#breakdown tr", has_text="m1").get_by_role("link", name="2", exact=True).click()
    expect(page.locator("#row-table tbody tr")).to_have_count(2)


def test_a_worker_fills_in_the_distribution_of_a_large_run(signed_in, team, baseline):
    rows = [{"cells": {"old": "So what"}}] * 1000
    for _ in range(MAX_INLINE_RESULTS // len(rows)):
        team.api.post("/datasets/cases/rows", json={"rows": rows}).raise_for_status()
    run = team.api.post("/datasets/cases/configs/checks/runs", json={"type": "full"}).json()["id"]
    wait_for(lambda: team.api.get(f"/runs/{run}").json()["status"] == "completed")

    with signed_in.expect_response("**/distributions/polite") as first:
        signed_in.goto(f"/t/{team.name}/runs/{run}/")
    assert "Working out the figures" in first.value.text()
    expect(signed_in.locator(".spread")).to_have_text(re.compile(r"Pass\s+12\s+Fail\s+5,000"))
    expect(signed_in.get_by_text("Working out the figures")).to_have_count(0)
