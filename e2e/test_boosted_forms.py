"""A form that htmx sends behaves like a plain one."""

from playwright.sync_api import expect

from e2e.steps import send


def test_a_form_with_errors_keeps_its_text_and_leaves_no_trace_in_the_browser(signed_in, team):
    page = signed_in
    page.goto(f"/t/{team.name}/providers/+new")
    steps = page.evaluate("history.length")
    page.get_by_label("Name").fill("private words?")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("form [role=alert]").first).to_be_focused()
    expect(page.get_by_label("Name")).to_have_value("private words?")
    expect(page.locator("#open-alerts")).to_have_count(1)
    assert page.evaluate("history.length") == steps
    assert "private" not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")


def test_a_double_click_saves_once(signed_in, team):
    page, saves = signed_in, []
    page.goto(f"/t/{team.name}/sources/+new")
    page.on("request", lambda request: request.method == "POST" and saves.append(request.url))
    page.get_by_label("Name").fill("bot")
    page.get_by_role("button", name="Save").dblclick()
    expect(page.get_by_role("status")).to_have_text("Saved bot.")
    assert len(saves) == 1
    page.go_back()
    expect(page.get_by_role("button", name="Save")).to_be_enabled()
    expect(page.locator("form[inert]")).to_have_count(0)


def test_a_page_that_is_not_ours_does_not_replace_the_form(signed_in, team, browser_errors):
    page = signed_in
    page.goto(f"/t/{team.name}/sources/+new")
    page.route("**/sources/*", lambda route: route.fulfill(body="<h1>Sign in to the proxy</h1>"))
    page.get_by_label("Name").fill("bot")
    page.get_by_label("Name").press("Enter")
    expect(page.locator("#request-problem")).to_contain_text("What you typed is still here")
    expect(page.get_by_label("Name")).to_be_focused()
    assert "Error Code 200" in browser_errors.pop()


def test_back_leaves_a_page_that_a_form_led_to_without_a_redirect(signed_in, team):
    page = signed_in
    team.api.post("/sources", json={"name": "bot"}).raise_for_status()
    send(team, "first", "Private question", "Hi")
    page.goto(f"/t/{team.name}/sources/bot/")
    page.locator("input[name=session]").check()
    page.locator("#pick summary").first.click()
    page.locator("#pick button[name=selected][value='']").click()
    expect(page.get_by_text("For 1 selected session")).to_be_visible()
    assert "Private" not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    page.go_back()
    expect(page.locator("#sessions")).to_contain_text("Private question")
