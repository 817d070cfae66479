"""A rule that skips what is similar, from its form to a skipped turn that is added anyway."""

from playwright.sync_api import expect

from e2e.harness import wait_for
from e2e.steps import send

QUESTIONS = {
    "refund": "I want a refund for my order",
    "reworded": "I would like a refund for my order",
    "negated": "I do not want a refund for my order",
    "order": "Where is my order?",
}


def test_the_form_previews_pairs_and_a_skipped_turn_is_added_in_one_click(signed_in, team):
    page = signed_in
    team.api.post("/sources", json={"name": "bot"}).raise_for_status()
    team.api.post("/datasets", json={"name": "cases"}).raise_for_status()
    for name, question in QUESTIONS.items():
        send(team, name, question, "Sorry.")

    page.goto(f"/t/{team.name}/datasets/cases/rules/+new")
    preview, columns = page.get_by_label("Preview"), page.get_by_label("Columns to compare")
    expect(columns).to_be_hidden()
    page.get_by_label("Skip what is similar").select_option("0.9")
    expect(columns).to_have_value("input")
    page.get_by_label("Limit the rows for each").select_option("metadata")
    page.locator("#id_group_key").fill("plan")
    expect(preview).to_contain_text("3 rows remain", timeout=120_000)  # The model may have to be downloaded.
    expect(preview.locator(".similar-pair").first).to_contain_text(QUESTIONS["reworded"])
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#facts")).to_contain_text("Skipped from a similarity of 0.9 in input")

    def row_count():
        return team.api.get("/datasets/cases").json()["row_count"]

    team.api.post("/datasets/cases/rules/matches/backfill", json={}).raise_for_status()
    wait_for(lambda: row_count() == 3)
    page.goto(f"/t/{team.name}/sources/bot/")
    page.get_by_role("link", name="reworded").click()
    expect(page.locator(".explained")).to_contain_text("Similarity 0.9")
    page.get_by_role("button", name="Add anyway").click()
    expect(page.locator(".explained")).to_contain_text("This rule added it.")
    assert row_count() == 4
