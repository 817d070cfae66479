"""A half-built rule outlives all that can go wrong around it."""

import re

from playwright.sync_api import expect

from e2e.steps import controls

SET_ROLE = (
    "from autopop.models import Membership; Membership.objects.filter(team__name={!r}).update(role={!r})"
)
ALTER_RULES = """
from django.db import connection
from autopop.models import Rule
connection.cursor().execute(f"ALTER TABLE {{Rule._meta.db_table}} {}")
"""
# The database refuses one value, which the server cannot foresee.
BREAK = "ADD CONSTRAINT mishap CHECK (daily_cap <> 7707)"
MEND = "DROP CONSTRAINT mishap"


def test_a_rule_s_form_keeps_its_text_through_every_failure(signed_in, team, server, browser_errors):
    page, rule = signed_in, "/datasets/cases/rules/refunds"
    team.api.post("/sources", json={"name": "bot"}).raise_for_status()
    team.api.post("/datasets", json={"name": "cases", "mode": "session"}).raise_for_status()
    team.api.post("/datasets/cases/rules", json={"name": "refunds", "source": "bot"}).raise_for_status()
    page.goto(f"/t/{team.name}{rule}/edit")
    notice, save = page.locator("#request-problem"), page.get_by_role("button", name="Save")
    page.get_by_role("button", name="Add condition").click()
    page.get_by_label("Value", exact=True).fill("half built")
    expect(page.get_by_label("Preview")).to_contain_text("no sessions yet")
    page.get_by_role("button", name="Add column").click()
    expect(page.locator("[data-line] input:focus")).to_have_value("")
    page.keyboard.type("mine")
    page.keyboard.press("Tab")
    page.keyboard.type("user")
    page.get_by_label("Most rows a day").fill("7707")
    typed = controls(page)
    assert {"half built", "mine", "user"} <= set(typed)

    def is_told(words):
        expect(notice).to_contain_text(words)
        assert controls(page) == typed

    page.context.set_offline(True)
    save.click()
    is_told("may not have been saved. The server cannot be reached")
    page.context.set_offline(False)
    notice.get_by_role("button", name="Dismiss").click()

    page.context.clear_cookies()
    page.get_by_label("Most rows a day").fill("7707")
    is_told("You are signed out. What you typed is still here")  # by the preview
    save.click()
    is_told("Not saved. You are signed out")
    with page.context.expect_page() as opened:
        notice.get_by_role("link", name="Sign in").click()
    with opened.value as tab:
        tab.get_by_label("Username").fill(team.username)
        tab.get_by_label("Password").fill(team.password)
        tab.get_by_role("button", name="Sign in").click()
        expect(tab.get_by_role("heading", name=team.name)).to_be_visible()

    server.python(SET_ROLE.format(team.name, "viewer"))
    save.click()
    is_told("This needs the editor role")
    server.python(SET_ROLE.format(team.name, "admin"))

    server.python(ALTER_RULES.format(BREAK))
    save.click()
    is_told("error 500")
    server.python(ALTER_RULES.format(MEND))

    team.api.patch(rule, json={"name": "renamed"}).raise_for_status()
    save.click()
    is_told("renamed or deleted")
    theirs = {"name": "refunds", "filter": "tags__any=theirs", "sample_rate": 0.5, "is_enabled": False}
    team.api.patch("/datasets/cases/rules/renamed", json=theirs).raise_for_status()

    save.click()
    expect(page.locator(".edit-conflict")).to_contain_text("tags__any=theirs")
    expect(page.get_by_label("Preview")).to_contain_text("no sessions yet")
    assert controls(page) == typed
    save.click()
    expect(page.get_by_role("status")).to_have_text("Saved refunds.")
    saved = team.api.get(rule).json()
    assert "half" in saved["filter"]
    assert saved["mapping"]["mine"] == "user"
    assert saved["daily_cap"] == 7707
    assert saved["is_enabled"] is False

    expected = r"DISCONNECTED|htmx:(sendError|afterRequest)|(status of|Error Code) (401|403|404|500)"
    browser_errors[:] = [error for error in browser_errors if not re.search(expected, error)]
