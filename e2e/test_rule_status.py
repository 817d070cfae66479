"""A rule's page as it refreshes itself."""

from playwright.sync_api import expect

from e2e.steps import send


def test_refreshes_keep_the_offer_and_the_chart_and_a_backfill_is_counted_first(signed_in, team):
    page = signed_in
    team.api.post("/sources", json={"name": "bot"}).raise_for_status()
    team.api.post("/datasets", json={"name": "cases", "mode": "session"}).raise_for_status()
    for name in "ab":
        send(team, name, "I want a refund", "Passing you on.", tags=["refund"])
    rule = {"name": "refunds", "source": "bot", "filter": "tags__any=refund", "quiet_seconds": 0}
    team.api.post("/datasets/cases/rules", json=rule).raise_for_status()
    address, counts = f"/t/{team.name}/datasets/cases/rules/refunds/", []
    page.on("request", lambda request: "+count" in request.url and counts.append(request))

    page.goto(f"{address}?new=1")
    canvas = page.locator(".chart canvas").element_handle()
    send(team, "c", "Refund me", "Done.", tags=["refund"])
    expect(page.locator("#history")).to_contain_text("Success")
    assert canvas.evaluate("(canvas) => canvas.isConnected")
    assert "1, 0, 0]" in page.locator(".chart template").evaluate("(data) => data.content.textContent")
    expect(page.get_by_role("button", name="Also add the 2 past matches")).to_be_visible()
    assert len(counts) == 1

    page.get_by_role("link", name="Backfill…").click()
    expect(page.locator("#count")).to_contain_text("This adds 2 rows")
    page.get_by_label("Between two dates").check()
    page.get_by_label("Last day").fill("2001-01-01")
    expect(page.locator("#count")).to_contain_text("Nothing to add")
    page.get_by_label("All time").check()
    page.get_by_role("button", name="Start backfill").click()
    expect(page.locator("#backfills")).to_contain_text("Completed")
