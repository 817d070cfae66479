"""From notes to a failure mode and its judge, with what each page offers next."""

from playwright.sync_api import expect

from e2e.harness import post
from e2e.steps import follow, send
from tests.helpers.fake_provider import FakeProvider


def test_ticked_notes_become_a_failure_mode_and_then_a_judge(signed_in, team):
    page = signed_in
    post(team, "/sources", name="bot")
    for session, text in {"a": "Promised cash", "b": "Promised miles", "c": "Curt"}.items():
        send(team, session, "Refund?", "Yes.")
        post(team, f"/sources/bot/sessions/{session}/notes", text=text)
    follow(page, "Notes")
    page.get_by_label("Note: Promised cash").check()
    page.get_by_label("Note: Promised miles").check()
    page.get_by_role("combobox", name="Failure mode").fill("False promise")
    page.keyboard.press("Enter")
    expect(page.get_by_text("now has 2 notes")).to_be_visible()
    follow(page, "False promise")
    expect(page.get_by_text("On 2 conversations")).to_be_visible()

    with FakeProvider() as models:
        post(team, "/providers", name="models", kind="openai", base_url=models.url, api_key="made-up")
        follow(page, "Make a judge from this")
        page.get_by_label("Model").fill("small")
        page.get_by_role("button", name="Make the judge").click()
        expect(page.get_by_text("Made the judge, with 2 reviews")).to_be_visible()
