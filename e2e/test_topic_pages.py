"""From a source's Topics tab to a rule that collects one topic."""

from playwright.sync_api import expect

from e2e.steps import follow, send

STORE_TOPICS = """
from autopop.models import Source

source = Source.objects.get(team__name={team!r})
broad = source.topic_set.create(name="billing")
for name in ("refunds", "invoices"):
    topic = source.topic_set.create(name=name, parent=broad)
    source.sessions.filter(external_id=name).update(topic=topic)
"""


def test_a_topic_is_renamed_merged_and_made_into_a_rule(signed_in, team, server):
    page = signed_in
    team.api.post("/sources", json={"name": "bot"}).raise_for_status()
    team.api.post("/datasets", json={"name": "cases", "mode": "session"}).raise_for_status()
    send(team, "refunds", "Where is my refund?", "On its way.")
    send(team, "invoices", "Send me the invoice.", "Here it is.")
    server.python(STORE_TOPICS.format(team=team.name))

    page.goto(f"/t/{team.name}/sources/bot/")
    follow(page, "Topics")
    follow(page, "billing")
    follow(page, "invoices")
    follow(page, "Merge…")
    page.get_by_label("Merge into").select_option(label="billing › refunds")
    page.get_by_role("button", name="Merge").click()
    follow(page, "Rename")
    page.get_by_label("Name", exact=True).fill("Payments")
    page.keyboard.press("Enter")
    page.get_by_text("Make a rule from this topic").click()
    follow(page, "cases session mode")
    expect(page.locator("#filter-builder .hint")).to_have_text("Payments")
    expect(page.get_by_text("2 of 2 sessions match")).to_be_visible()
