from playwright.sync_api import expect

from e2e.harness import wait_for


def test_ten_rows_are_reviewed_from_the_keyboard_and_the_agreement_changes(signed_in, team):
    page, api = signed_in, team.api
    api.post("/datasets", json={"name": "cases"})
    api.post("/evaluators", json={"name": "polite", "kind": "contains", "settings": {"text": "sorry"}})
    api.post("/datasets/cases/configs", json={"name": "checks", "evaluators": [{"evaluator": "polite"}]})
    rows = [{"cells": {"input": "Where is it?", "output": text}} for text in ["Sorry, lost.", "Lost."] * 5]
    passing = api.post("/datasets/cases/rows", json={"rows": rows}).json()["ids"][::2]
    run = api.post("/datasets/cases/configs/checks/runs", json={"type": "full"}).json()
    wait_for(lambda: api.get(f"/runs/{run['id']}").json()["status"] == "completed")

    page.goto(f"/t/{team.name}/datasets/cases/configs/checks/agreement/")
    expect(page.locator(".measures dd")).to_have_text(["0", "—", "—"])
    page.get_by_role("link", name="Review rows").press("Enter")
    page.wait_for_url("**rows=*")
    order = [int(pk) for pk in page.url.partition("rows=")[2].partition("&")[0].split("-")]
    keys = ["p" if pk in passing else "f" for pk in order]

    assert "ontain" not in page.locator("#reveal").inner_html()
    page.keyboard.press("f" if keys[0] == "p" else "p")
    expect(page.locator("#reveal")).to_contain_text("You disagree")
    expect(page.locator("#reveal")).to_contain_text("ontain")
    page.keyboard.type("njust a pfaff")
    page.keyboard.press("Escape")

    # The rest is typed while the server's first answer is held back.
    held = []
    page.route("**/review/polite?*", lambda route: held.append(route), times=1)
    page.keyboard.type(f"j{keys[1]}eJust find it")
    page.keyboard.press("Escape")
    page.keyboard.type("".join(f"j{key}" for key in keys[2:]) + "kj")
    expect(page.get_by_text("Row 1 of 10")).to_be_visible()
    held[0].continue_()
    page.keyboard.press("ArrowRight")
    expect(page.get_by_text("You reviewed 10 of 10 rows.")).to_be_visible(timeout=30_000)

    page.keyboard.press("a")
    expect(page.locator(".measures dd")).to_contain_text(["10", "90%", "0.80"])
    page.locator(".matrix .tone-bad a").press("Enter")
    expect(page.locator(f"#row-{order[0]}")).to_contain_text("just a pfaff")
    assert api.get(f"/datasets/cases/rows/{order[1]}").json()["cells"]["expected"] == "Just find it"
