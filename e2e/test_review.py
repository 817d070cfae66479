from django.conf import settings
from playwright.sync_api import expect

from e2e.harness import wait_for


def test_ten_rows_are_reviewed_from_the_keyboard_and_the_agreement_changes(signed_in, team, browser_errors):
    page, api = signed_in, team.api
    api.post("/datasets", json={"name": "cases"})
    api.post("/evaluators", json={"name": "polite", "kind": "contains", "settings": {"text": "sorry"}})
    api.post("/datasets/cases/configs", json={"name": "checks", "evaluators": [{"evaluator": "polite"}]})
    rows = [{"cells": {"input": "Where is it?", "output": text}} for text in ["Sorry, lost.", "Lost."] * 5]
    passing = api.post("/datasets/cases/rows", json={"rows": rows}).json()["ids"][::2]
    run = api.post("/datasets/cases/configs/checks/runs", json={"type": "full"}).json()
    wait_for(lambda: api.get(f"/runs/{run['id']}").json()["status"] == "completed")

    # Before any page loads, so that no request can slip by while the route is being set up.
    held, to_hold = [], []
    page.route("**/review/polite?*", lambda route: to_hold.pop()(route) if to_hold else route.continue_())
    page.goto(f"/t/{team.name}/datasets/cases/configs/checks/agreement/")
    expect(page.locator(".measures dd")).to_have_text(["0", "—", "—"])
    page.get_by_role("link", name="Review rows").press("Enter")
    page.wait_for_url("**rows=*")
    order = [int(pk) for pk in page.url.partition("rows=")[2].partition("&")[0].split("-")]
    keys = ["p" if pk in passing else "f" for pk in order]

    expect(page.locator("[aria-pressed=true]")).to_have_count(0)
    assert "ontain" not in page.locator("#reveal").inner_html()
    page.keyboard.press("f" if keys[0] == "p" else "p")
    expect(page.locator("#reveal")).to_contain_text("You disagree")
    page.keyboard.press("w")
    expect(page.get_by_text("0 of 10 reviewed")).to_be_visible()
    page.keyboard.press("f" if keys[0] == "p" else "p")
    expect(page.locator("#reveal")).to_contain_text("ontain")
    page.keyboard.type("njust a pfaff")
    page.keyboard.press("Escape")

    cookies = page.context.cookies()
    page.context.clear_cookies(name=settings.SESSION_COOKIE_NAME)
    page.keyboard.press("j")
    expect(page.get_by_role("alert")).to_contain_text("Not saved. You are signed out")
    expect(page.get_by_role("alert").get_by_role("link", name="Sign in")).to_be_visible()
    page.context.add_cookies(cookies)

    def held_save():
        wait_for(lambda: page.evaluate("true") and held)  # Playwright calls handlers only during a call.
        return held.pop()

    to_hold += [held.append, held.append]
    page.keyboard.press("j")
    held_save().abort()
    expect(page.get_by_role("alert")).to_contain_text("may not have been saved")
    expect(page.get_by_label("Note")).to_have_value("just a pfaff")
    assert "ERR_FAILED" in browser_errors.pop()

    # The rest is typed while the server's first answer is held back.
    page.keyboard.type(f"j{keys[1]}eJust find it")
    page.keyboard.press("Escape")
    page.keyboard.type("".join(f"j{key}" for key in keys[2:]) + "kj")
    expect(page.get_by_text("Row 1 of 10")).to_be_visible()
    held_save().continue_()
    page.keyboard.press("ArrowRight")
    expect(page.get_by_text("You reviewed 10 of 10 rows.")).to_be_visible()

    page.keyboard.press("a")
    expect(page.locator(".measures dd")).to_contain_text(["10", "90%", "0.80"])
    page.locator(".matrix .tone-bad a").press("Enter")
    expect(page.locator(f"#row-{order[0]}")).to_contain_text("just a pfaff")
    assert api.get(f"/datasets/cases/rows/{order[1]}").json()["cells"]["expected"] == "Just find it"


def test_a_corrected_row_is_copied_from_the_keyboard_and_the_round_goes_on(signed_in, team):
    page, api = signed_in, team.api
    api.post("/datasets", json={"name": "cases"})
    api.post("/evaluators", json={"name": "polite", "kind": "contains", "settings": {"text": "sorry"}})
    api.post("/datasets/cases/configs", json={"name": "checks", "evaluators": [{"evaluator": "polite"}]})
    api.post("/datasets/cases/rows", json={"rows": [{"cells": {"output": "Lost."}}] * 2})
    page.goto(f"/t/{team.name}/datasets/cases/configs/checks/review/polite")
    page.wait_for_url("**rows=*")
    page.keyboard.type("eSorry.")
    page.keyboard.press("Escape")
    page.keyboard.press("d")
    page.get_by_label("Name of the new dataset").fill("fixed")
    page.get_by_role("button", name="Copy", exact=True).click()
    expect(page.get_by_text("Copied 1 row to fixed.")).to_be_visible()
    page.wait_for_load_state()
    page.keyboard.press("j")
    expect(page.get_by_text("Row 2 of 2")).to_be_visible()
    [row] = api.get("/datasets/fixed/rows").json()["items"]
    assert row["cells"] == {"output": "Lost.", "expected": "Sorry."}
