from playwright.sync_api import expect

from e2e.harness import post


def test_rows_are_added_searched_and_changed_while_the_page_refreshes(signed_in, team):
    page = signed_in

    def add(*outputs):
        rows = [{"cells": {"output": output}} for output in outputs]
        return team.api.post("/datasets/cases/rows", json={"rows": rows}).json()["ids"]

    team.api.post("/datasets", json={"name": "cases"}).raise_for_status()
    first, second = add("Refund sent", "Refund refused")
    page.goto(f"/t/{team.name}/datasets/cases/")
    page.get_by_role("link", name="New row").click()
    page.get_by_label("New column").fill("code")
    page.get_by_label("Value").fill("007")
    page.get_by_role("button", name="Another column").click()
    page.get_by_label("New column").last.fill("note")
    page.get_by_label("Value").last.fill("By hand")
    page.get_by_role("button", name="Save").click()
    panel = page.locator(".row-panel")
    expect(panel).to_contain_text("By hand")
    panel.get_by_role("link", name="Edit").click()
    page.get_by_label("code").fill("008")
    page.get_by_role("button", name="Save").click()
    panel.get_by_role("link", name="Earlier version").click()
    expect(panel).to_contain_text("007")
    page.keyboard.press("Escape")
    expect(panel).to_have_count(0)

    page.get_by_text("Columns: 3 of 3").click()
    page.get_by_role("checkbox", name="note").uncheck()
    expect(page.get_by_role("columnheader", name="note")).to_have_count(0)
    page.get_by_label("Search", exact=True).fill("REFUND")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.get_by_text("Columns: 2 of 3")).to_be_visible()

    page.get_by_label(f"Select Row {first}", exact=True).check()
    page.get_by_role("link", name=f"Row {second}", exact=True).click()
    add(*["Refund asked"] * 50)
    for _ in ("refreshed", "reloaded"):
        expect(page.get_by_text("1 selected (1 not on this page)")).to_be_visible()
        expect(panel).to_contain_text("Refund refused")
        page.reload()

    page.keyboard.press("Escape")
    expect(panel).to_have_count(0)
    page.get_by_text("Filter by score").click()
    page.get_by_role("button", name="Set a column").click()
    page.get_by_label("Column").fill("code")
    page.get_by_label("Value").fill("042")
    page.get_by_role("button", name="Set column").click()
    expect(page.get_by_role("status")).to_have_text("Changed 1 row.")
    assert team.api.get(f"/datasets/cases/rows/{first}").json()["cells"]["code"] == "042"

    page.get_by_role("link", name="Delete…").click()
    expect(page.get_by_role("heading", name="Delete 52 rows?")).to_be_visible()
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("heading", name="No rows match")).to_be_visible()
    assert team.api.get("/datasets/cases").json()["row_count"] == 1


def test_a_search_that_is_sent_again_keeps_a_line_break(signed_in, team):
    page = signed_in
    team.api.post("/datasets", json={"name": "cases"}).raise_for_status()
    rows = [{"cells": {"output": output}} for output in ("two\nlines", "twolines", "twolines too")]
    team.api.post("/datasets/cases/rows", json={"rows": rows}).raise_for_status()
    page.goto(f"/t/{team.name}/datasets/cases/?q=two%0Alines")
    page.get_by_label("Column", exact=True).select_option("output")
    page.get_by_role("button", name="Search").click()
    page.wait_for_url("**/?q=two%0Alines&column=output")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_label("Search", exact=True).fill("twol")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("tbody tr")).to_have_count(2)


def test_a_snapshot_is_made_searched_and_run(signed_in, team):
    page = signed_in
    post(team, "/datasets", name="cases")
    post(team, "/evaluators", name="polite", kind="contains", settings={"text": "sorry"})
    post(team, "/datasets/cases/configs", name="checks", evaluators=[{"evaluator": "polite"}])
    post(team, "/datasets/cases/rows", rows=[{"cells": {"output": text}} for text in ("So sorry", "No")])
    page.goto(f"/t/{team.name}/datasets/cases/snapshots/")
    page.get_by_role("link", name="Make a snapshot").click()
    page.get_by_label("Name").fill("v1")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Nothing has changed")).to_be_visible()
    post(team, "/datasets/cases/rows/update", all=True, cells={"output": "Rewritten"})
    expect(page.get_by_role("link", name="2 edited")).to_be_visible()

    page.get_by_role("link", name="Rows", exact=True).click()
    page.get_by_label("Search", exact=True).fill("sorry")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="So sorry").click()
    expect(page.locator(".row-panel")).to_contain_text("So sorry")
    page.keyboard.press("Escape")

    page.get_by_text("Run a config").click()
    page.get_by_role("button", name="checks").click()
    expect(page.get_by_text("2 rows in snapshot v1")).to_be_visible()
    expect(page.get_by_role("link", name="1 failed")).to_be_visible()
