"""From a search of the sessions to a dataset, and to the reason why one is in it."""

import re

from playwright.sync_api import expect

from e2e.steps import follow, send


def test_sessions_are_searched_picked_and_explained(signed_in, team):
    page = signed_in
    team.api.post("/sources", json={"name": "bot"}).raise_for_status()
    team.api.post("/datasets", json={"name": "cases", "mode": "message"}).raise_for_status()
    send(team, "first", "Hi", "Hello", "Well", "Yes?", "A refund, please", "Sorry", tags=["refund"])
    send(team, "other", "Hello", "Hi")
    rule = {"name": "sorry", "source": "bot", "filter": "output__contains=sorry&or1.tags__any=vip,angry"}
    team.api.post("/datasets/cases/rules", json=rule).raise_for_status()

    page.goto(f"/t/{team.name}/sources/bot/")
    page.get_by_role("button", name="Add condition").click()
    page.get_by_label("Value", exact=True).fill("refund")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"\?tags__any=refund$"))
    page.get_by_role("switch").click()
    expect(page.get_by_role("cell", name="1, 2, 3")).to_be_visible()

    page.get_by_label("Select first").check()
    for number in range(50):
        send(team, f"later-{number}", "Refund?", "No", tags=["refund"])
    expect(page.get_by_label("Select first")).to_have_count(0)
    expect(page.get_by_text("1 selected")).to_be_visible()
    page.get_by_text("Add selected").click()
    page.get_by_role("button", name="New dataset").click()
    page.get_by_label("Name").fill("picked")
    page.get_by_role("button", name="Save and add").click()
    expect(page.get_by_text("Added 3 rows.")).to_be_visible()

    page.get_by_text("Make a rule from this filter").click()
    follow(page, "cases message mode")
    expect(page.get_by_label("Value", exact=True)).to_have_value("refund")

    page.goto(f"/t/{team.name}/sources/bot/?input__contains=please")
    follow(page, "first")
    expect(page.get_by_label("Rule sorry")).to_contain_text("From before the rule")
    page.get_by_role("button", name="Add this session now").click()
    expect(page.get_by_label("Rule sorry")).to_contain_text("In the dataset")
