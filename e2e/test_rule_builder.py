"""Building a rule with nothing but the form's controls."""

from playwright.sync_api import expect

from e2e.harness import wait_for
from e2e.steps import controls, follow, save, send


def test_a_rule_with_an_or_group_and_a_column_is_built_previewed_reopened_and_backfilled(signed_in, team):
    page = signed_in
    for name in ("another", "bot"):
        team.api.post("/sources", json={"name": name}).raise_for_status()
    team.api.post("/datasets", json={"name": "cases", "mode": "session"}).raise_for_status()
    send(team, "both", "I want a refund", "Passing you on.", tags=["escalated"], metadata={"plan": "free"})
    send(team, "comma", "Refund, now", "One moment.", tags=["angry, very"])
    send(team, "tagged", "It is broken", "Passing you on.", tags=["escalated"])
    send(team, "pro", "Hello", "Hi", metadata={"plan": "pro"})
    send(team, "neither", "A refund, please", "Done.")

    page.goto(f"/t/{team.name}/datasets/cases/rules/+new")
    preview, conditions = page.get_by_label("Preview"), page.locator(".condition")
    expect(preview).to_contain_text("no sessions yet")
    page.get_by_label("Source", exact=True).select_option("bot")
    expect(preview).to_contain_text("5 of 5 sessions")

    page.get_by_role("button", name="Add condition").click()
    expect(conditions.get_by_label("Field")).to_be_focused()
    expect(conditions).to_contain_text("such as escalated")
    expect(preview).to_contain_text("Finish or remove")
    value = conditions.get_by_label("Value", exact=True)
    value.press_sequentially("esca")
    expect(preview).to_contain_text("0 of 5 sessions")
    page.keyboard.type("lated")  # the redraw has kept the focus and the text
    expect(preview).to_contain_text("2 of 5 sessions")
    page.keyboard.type(', "angry, very"')
    expect(conditions).to_contain_text("2 values: escalated angry, very")
    expect(preview).to_contain_text("3 of 5 sessions")

    page.get_by_role("button", name="Add condition").click()
    conditions.nth(1).get_by_label("Field").select_option(label="User's text")
    expect(conditions.nth(1).get_by_label("Operator")).to_have_value("contains")
    value.nth(1).fill("refund")
    expect(preview).to_contain_text("2 of 5 sessions")

    page.get_by_role("button", name="Add OR group").click()
    conditions.nth(2).get_by_label("Field").select_option(label="Metadata")
    conditions.nth(2).get_by_label("Metadata key").fill("plan")
    value.nth(2).fill("pro")
    expect(preview).to_contain_text("3 of 5 sessions")

    page.get_by_label("Group 2").get_by_role("button", name="Add condition").click()
    expect(preview).to_contain_text("Finish or remove")
    conditions.nth(3).get_by_label("Remove condition").click()
    expect(page.get_by_role("button", name="Add OR group")).to_be_focused()
    expect(preview).to_contain_text("3 of 5 sessions")

    page.get_by_label("Remove column").nth(3).click()
    page.get_by_role("button", name="Add column").click()
    expect(page.get_by_label("Column", exact=True).last).to_be_focused()
    page.keyboard.type("plan")
    page.keyboard.press("Tab")
    page.keyboard.type("metadata.plan", delay=40)
    expect(page.locator(".mapped").last).to_contain_text("found in 2 of 3")
    expect(preview).to_contain_text("plan pro")

    page.get_by_label("Name").fill("escalated")
    built = controls(page)
    save(page, "escalated")
    saved_page = page.url
    rule = team.api.get("/datasets/cases/rules/escalated").json()
    assert rule["filter"] == (
        "tags__any=escalated,+%22angry,+very%22&input__contains=refund&or1.metadata.plan__eq=pro"
    )
    assert list(rule["mapping"]) == [
        "input",
        "output",
        "messages",
        "tool_calls",
        "context",
        "metadata",
        "plan",
    ]

    follow(page, "Edit")
    expect(preview).to_contain_text("3 of 5 sessions")
    assert controls(page) == built
    save(page, "escalated")
    again = team.api.get("/datasets/cases/rules/escalated").json()
    assert again["filter"] == rule["filter"]
    assert again["mapping"] == rule["mapping"]

    page.goto(saved_page)
    page.get_by_role("button", name="Also add the 3 past matches").click()
    wait_for(lambda: team.api.get("/datasets/cases").json()["row_count"] == 3, seconds=30)
    rows = team.api.get("/datasets/cases/rows").json()["items"]
    assert {row["session_id"]: row["cells"]["plan"] for row in rows} == {
        "both": "free",
        "comma": None,
        "pro": "pro",
    }
