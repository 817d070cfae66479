"""From a dataset's page to a filled gap, and from a row's repeats to a weighted pass rate."""

from playwright.sync_api import expect

from e2e.steps import follow, send

# The lease keeps workers from replacing these topics.
STORE_TOPICS = """
from uuid import uuid4

from autopop.models import Source, TopicJob

source = Source.objects.get(team__name={team!r})
TopicJob.objects.create(source=source, lease=uuid4(), leased_until="2100-01-01T00:00Z")
broad = source.topic_set.create(name="support")
for name in ("greetings", "invoices"):
    topic = source.topic_set.create(name=name, parent=broad)
    source.sessions.filter(external_id__startswith=name).update(topic=topic)
    for session in topic.sessions.all():
        source.vectors.create(session=session, digest=0, vector=b"00", found_topic=topic)
"""


def test_a_gap_is_filled_and_the_pass_rate_is_weighted(signed_in, team, server):
    page = signed_in
    rule = {"source": "bot", "filter": "output__contains=o", "skip_duplicates": True, "quiet_seconds": 0}
    automatic = {"auto_run_on_append": True, "debounce_seconds": 0}
    for path, body in {
        "/sources": {"name": "bot"},
        "/datasets": {"name": "cases"},
        "/evaluators": {"name": "polite", "kind": "contains", "settings": {"text": "hello"}},
        "/datasets/cases/configs": {"name": "checks", "evaluators": [{"evaluator": "polite"}], **automatic},
        "/datasets/cases/rules": {"name": "new", "mapping": {"input": "input", "output": "output"}, **rule},
    }.items():
        team.api.post(path, json=body).raise_for_status()
    for number in range(3):
        send(team, f"greetings-{number}", "Hi", "hello")
    send(team, "invoices", "Send me the invoice.", "Here it is.")
    server.python(STORE_TOPICS.format(team=team.name))

    page.goto(f"/t/{team.name}/datasets/cases/")
    follow(page, "Coverage")
    page.get_by_role("button", name="Find topics").click()
    expect(page.locator("#coverage")).to_contain_text("1 of 4 conversations")
    follow(page, "Rows")
    expect(page.locator("#coverage-line")).to_contain_text("25% of")
    send(team, "new", "Hi", "hello")
    expect(page.locator("#coverage-line")).to_contain_text("20% of", timeout=15_000)
    team.api.post("/sources/bot/erasures", json={"session": "new"}).raise_for_status()
    page.reload()
    follow(page, "25% of last week's conversations are about things with no row here")
    expect(page.locator(".gaps")).to_contain_text("Send me the invoice.")
    page.get_by_role("button", name="Add 1 example").click()
    expect(page.locator("#coverage")).to_contain_text("0 of 4 conversations")
    follow(page, "See the rows")
    page.locator("[data-label='Stands for']").get_by_role("link", name="3").click()
    expect(page.get_by_role("link", name="greetings-")).to_have_count(2)

    page.goto(f"/t/{team.name}/datasets/cases/configs/checks/")
    expect(page.locator(".tile-figure")).to_have_text("50% pass")
    follow(page, "Weighted")
    expect(page.locator(".tile-figure")).to_have_text("75% pass, weighted")
