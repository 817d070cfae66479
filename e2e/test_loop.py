"""The loop as a person drives it, in a browser, against a real `autopop up`."""

import re

from playwright.sync_api import expect

from e2e.steps import follow, save, send


def test_a_rule_and_a_config_made_in_the_browser_score_a_conversation_as_it_arrives(page, team):
    page.goto("/")
    page.get_by_label("Username").fill(team.username)
    page.get_by_label("Password").fill(team.password)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("heading", name=team.name)).to_be_visible()
    follow(page, "New source")
    save(page, "bot")
    follow(page, "Home", "New dataset")
    save(page, "refunds")

    follow(page, "New rule")
    page.get_by_role("button", name="Add condition").click()
    page.get_by_label("Value", exact=True).fill("refund")
    save(page, "tagged")

    follow(page, "Home", "New config", "New evaluator", "Contains")
    page.get_by_label("Text", exact=True).fill("sorry")
    save(page, "apologises")
    page.get_by_role("checkbox", name="apologises").check()
    page.get_by_label("Score new rows automatically").check()
    page.get_by_label("Debounce").fill("0")
    save(page, "tone")

    follow(page, "refunds")
    expect(page.get_by_text("Auto-eval: on (1 eval)")).to_be_visible()
    expect(page.get_by_text("No rows yet")).to_be_visible()
    send(team, "other", "Do you ship to Malta?", "We do.")
    send(team, "wanted", "Where is my refund?", "So sorry, it is on its way.", tags=["refund"])

    # Nothing reloads the page.
    rows = page.locator("tbody tr")
    expect(rows).to_have_text([re.compile(r"Where is my refund\?.*apologises pass", re.S)])
    rows.get_by_role("link").first.click()
    follow(page, "tone, run")
    expect(page.get_by_text("Completed")).to_be_visible()
    expect(rows).to_contain_text("Contains “sorry”")


def test_a_refresh_keeps_typing_focus_scroll_selection_and_what_is_open(signed_in, team):
    page = signed_in
    team.api.post("/sources", json={"name": "bot"}).raise_for_status()
    send(team, "first", "Hello", "Hi")
    page.set_viewport_size({"width": 1440, "height": 400})
    follow(page, "Sources", "bot")
    page.get_by_text("How to write a filter").click()
    box = page.get_by_label("Filter")
    box.fill("tags__")
    page.evaluate("scrollTo(0, 60)")

    send(team, "second", "Anyone there?", "Yes")
    expect(page.get_by_text("Anyone there?")).to_be_attached()
    expect(box).to_be_focused()
    expect(box).to_have_value("tags__")
    expect(page.locator(".reference")).to_have_attribute("open", "")
    assert page.evaluate("scrollY") == 60

    page.get_by_text("2 sessions").select_text()
    send(team, "third", "Still there?", "Yes")
    with page.expect_response(lambda response: "hx-request" in response.request.headers):
        page.evaluate("htmx.trigger('#page', 'refresh')")
    expect(page.locator(".htmx-request")).to_have_count(0)
    assert page.evaluate("getSelection().toString()").startswith("2 sessions")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.get_by_text("3 sessions")).to_be_attached()


def test_a_failed_refresh_says_so_and_an_expired_sign_in_asks_again(signed_in, team, browser_errors):
    page = signed_in
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_be_hidden()

    page.context.clear_cookies()
    expect(page).to_have_url(f"/sign-in?next=/t/{team.name}/")
    expected = r"DISCONNECTED|htmx:|(status of|Error Code) 401"
    browser_errors[:] = [error for error in browser_errors if not re.search(expected, error)]


def test_the_theme_follows_the_system_until_it_is_switched(signed_in):
    page, root = signed_in, signed_in.locator("html")
    page.emulate_media(color_scheme="dark")
    expect(root).to_have_attribute("data-bs-theme", "dark")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(root).to_have_attribute("data-bs-theme", "light")
