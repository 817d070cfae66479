from playwright.sync_api import expect

from e2e.harness import post, wait_for


def test_a_config_opens_on_where_failures_gather_and_leads_to_those_rows(signed_in, team):
    post(team, "/datasets", name="cases")
    cells = [
        {
            "output": "No" if n < 18 else "Sorry",
            "region": "north" if n < 24 else "south",
            "model": f"m{n % 2}",
        }
        for n in range(80)
    ]
    post(team, "/datasets/cases/rows", rows=[{"cells": each} for each in cells])
    post(team, "/evaluators", name="polite", kind="contains", settings={"text": "sorry"})
    post(team, "/datasets/cases/configs", name="checks", evaluators=[{"evaluator": "polite"}])
    run = post(team, "/datasets/cases/configs/checks/runs", type="full")["id"]
    wait_for(lambda: team.api.get(f"/runs/{run}").json()["status"] == "completed")

    page = signed_in
    page.goto(f"/t/{team.name}/datasets/cases/configs/checks/")
    # A worker searches, and the page shows its answer without being reloaded.
    answer = page.locator("#causes")
    expect(answer).to_contain_text("Failures gather in region north: 25% pass, against", timeout=30_000)
    expect(page.get_by_label("Break down by")).to_have_value("column.region")
    expect(page.locator("#breakdown td.group-name")).to_have_text(["north", "south"])
    page.get_by_label("Explain the change since").fill("2999-01-01")
    page.get_by_role("button", name="Explain").click()
    expect(answer).to_contain_text("No rows since then", timeout=30_000)
    page.go_back()
    page.get_by_role("link", name="Only the failures").click()
    expect(page.get_by_role("cell", name="north")).to_have_count(18)
