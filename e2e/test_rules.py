"""Rules under real workers."""

from e2e.harness import post, wait_for
from tests.helpers.chats import chat

BREAK = "from autopop.models import Rule; Rule.objects.filter(pk={id}).update(filter='gone__eq=1')"


def test_late_tags_changes_deletions_and_a_broken_rule_in_both_modes(server, team):
    def send(session_id, *texts, **labels):
        post(team, "/sources/bot/sessions", sessions=[{"id": session_id, "messages": chat(*texts), **labels}])

    def rows(mode):
        return team.api.get(f"/datasets/{mode}/rows").json()["items"]

    def wait_for_rows(*expected):
        def passed(mode):
            return [(row["session_id"], row["scores"].get("polite", {}).get("passed")) for row in rows(mode)]

        wait_for(lambda: all(passed(mode) == list(expected) for mode in modes), explain=lambda: server.output)

    modes = ["message", "session"]
    post(team, "/sources", name="bot")
    post(team, "/evaluators", name="polite", kind="contains", settings={"text": "sorry"})
    checks = {"evaluators": [{"evaluator": "polite"}], "auto_run_on_append": True, "debounce_seconds": 0}
    for mode in modes:
        post(team, "/datasets", name=mode, mode=mode)
        post(team, f"/datasets/{mode}/configs", name="checks", **checks)
        for name in ("one", "two"):
            post(
                team,
                f"/datasets/{mode}/rules",
                name=name,
                source="bot",
                filter="tags__any=x",
                quiet_seconds=0,
            )
    server.python(
        BREAK.format(**post(team, "/datasets/session/rules", name="broken", source="bot", quiet_seconds=0))
    )

    send("late", "q", "no")
    send("early", "q", "no", tags=["x"])
    wait_for_rows(("early", False))
    send("late", tags=["x"])
    send("early", "q", "sorry")
    wait_for_rows(("early", True), ("late", False))
    for mode in modes:
        team.api.delete(f"/datasets/{mode}/rows/{rows(mode)[0]['id']}").raise_for_status()
    # Running it by hand skips the pauses between its errors.
    wait_for(lambda: team.api.post("/datasets/session/rules/broken/run").status_code == 422)
    send("early", "q", "again")
    send("last", "q", "sorry", tags=["x"])
    wait_for_rows(("late", False), ("last", True))
    assert [alert["kind"] for alert in team.api.get("/alerts").json()["items"]] == ["rule_disabled"]
