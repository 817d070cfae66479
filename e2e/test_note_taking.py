"""Notes are written on a list's sessions and rows with the keyboard alone."""

import re

from playwright.sync_api import expect

from e2e.steps import follow, send


def written(team):
    notes = team.api.get("/notes").json()["items"]
    return [(note["session_id"], note["position"], note["text"], note["failure_modes"]) for note in notes][
        ::-1
    ]


def test_notes_are_written_on_the_sessions_of_a_search(signed_in, team, browser_errors):
    page, keys = signed_in, signed_in.keyboard
    team.api.post("/sources", json={"name": "bot"}).raise_for_status()
    for name in ("third", "second", "unlisted", "first"):
        send(team, name, "A refund, please", "No", tags=[] if name == "unlisted" else ["refund"])
    note = page.get_by_label("Note", exact=True)

    def arrive_at(name):
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        page.wait_for_load_state()

    page.goto(f"/t/{team.name}/sources/bot/?tags__any=refund")
    follow(page, "first")
    arrive_at("first")
    keys.type("]]nJust <no>")
    keys.press("Tab")
    keys.type("Curt, No reason")
    keys.press("Control+Enter")
    arrive_at("second")
    expect(note).to_be_focused()
    keys.press("Control+Enter")
    arrive_at("third")
    keys.type("Kept")
    keys.press("Tab")
    keys.type("a/b")
    keys.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("cannot hold")
    expect(note).to_have_value("Kept")
    keys.press("Backspace")
    keys.press("Backspace")
    keys.press("Control+Enter")
    expect(page.get_by_text("That was the last of this list.")).to_be_visible()
    assert written(team) == [("first", 1, "Just <no>", ["Curt", "No reason"]), ("third", None, "Kept", ["a"])]

    follow(page, "second")
    arrive_at("second")
    keys.press("k")
    arrive_at("first")
    expect(page.locator(".from-assistant .written-note")).to_contain_text("Just <no>")
    follow(page, "Edit")
    note.fill("Too short")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".written-note")).to_contain_text("Too short")
    follow(page, "Delete…")
    page.get_by_role("button", name="Delete").click()
    arrive_at("first")
    assert len(written(team)) == 1
    browser_errors[:] = [
        error for error in browser_errors if not re.search(r"(status of|Error Code) 400", error)
    ]


def test_notes_are_written_on_the_rows_of_a_search(signed_in, team):
    page, keys = signed_in, signed_in.keyboard
    team.api.post("/datasets", json={"name": "cases", "mode": "message"}).raise_for_status()
    rows = [{"cells": {"output": text}} for text in ("bad one", "fine", "bad two")]
    older, _, newer = team.api.post("/datasets/cases/rows", json={"rows": rows}).json()["ids"]

    page.goto(f"/t/{team.name}/datasets/cases/?q=bad")
    follow(page, f"Row {newer}")
    expect(page.locator(f"#panel-{newer}")).to_be_focused()
    keys.type("nWrong")
    keys.press("Control+Enter")
    expect(page.locator(f"#panel-{older} textarea")).to_be_focused()
    keys.press("Escape")
    keys.press("k")
    expect(page.locator(f"#panel-{newer} .written-note")).to_contain_text("Wrong")
    assert team.api.get("/notes").json()["items"][0]["row_id"] == newer
