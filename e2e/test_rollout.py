"""A flag rolled out to one team of two, in a browser and under real workers."""

import pytest
from playwright.sync_api import expect

from e2e.harness import post, wait_for
from e2e.steps import PROMOTE
from tests.helpers.chats import chat

FLAG = "flag_auto_populate_eval_datasets"


@pytest.fixture
def operator(server, team, signed_in):
    server.python(PROMOTE.format(team.username, True))
    yield signed_in
    server.python(f"from autopop.teams import rollout; rollout.set_flag({FLAG!r}, everyone=True)")
    server.python(PROMOTE.format(team.username, False))


def test_only_the_chosen_teams_rules_run_and_the_other_catches_up(operator, server, team, make_team):
    def send(team, session):
        post(team, "/sources/bot/sessions", sessions=[{"id": session, "messages": chat("q", "sorry")}])

    def scored(team):
        rows = team.api.get("/datasets/cases/rows").json()["items"]
        return sorted((row["session_id"], "polite" in row["scores"]) for row in rows)

    def tick(team):
        page.goto(f"/rollout?q={team.name}")
        box = page.get_by_role("checkbox", name=f"{FLAG} for {team.name}", exact=True)
        expect(box).not_to_be_checked()
        box.click()
        expect(box).to_be_checked()

    page, other = operator, make_team()
    checks = {"evaluators": [{"evaluator": "polite"}], "auto_run_on_append": True, "debounce_seconds": 0}
    for each in (team, other):
        post(each, "/sources", name="bot")
        post(each, "/datasets", name="cases")
        post(each, "/evaluators", name="polite", kind="contains", settings={"text": "sorry"})
        post(each, "/datasets/cases/configs", name="checks", **checks)
        post(each, "/datasets/cases/rules", name="all", source="bot", quiet_seconds=0)

    page.goto("/rollout")
    form = page.get_by_role("form", name="Auto-populate")
    form.get_by_label("Nobody").check()
    form.get_by_role("button", name="Apply").click()
    expect(form).to_contain_text("In effect for 0 of")
    tick(team)
    expect(form.get_by_label("Chosen teams")).to_be_checked()

    # The other's traffic goes first, so the workers have passed it by when the chosen team's is scored.
    for session in ("a", "b"):
        send(other, session)
        send(team, session)
    both = [("a", True), ("b", True)]
    wait_for(lambda: scored(team) == both, explain=lambda: server.output)
    assert scored(other) == []
    assert len(other.api.get("/sources/bot/sessions").json()["items"]) == 2
    assert FLAG in other.api.get("/datasets/cases/rules").json()["detail"]

    tick(other)
    wait_for(lambda: scored(other) == both, explain=lambda: server.output)
