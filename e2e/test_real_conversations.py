from e2e.harness import post, wait_for
from tests.conftest import shared_data, tau_bench  # noqa: F401

DATASETS = {"failed": ("session", "tags__any=failed", 116), "turns": ("message", "", 1341)}


def test_airline_conversations_posted_over_rest_are_each_scored_once(server, team, tau_bench):  # noqa: F811
    def get(path, **query):
        return team.api.get(path, params=query).raise_for_status().json()

    def items(path, **query):
        page = get(path, limit=1000, **query)
        return page["items"] + (items(path, **query | {"cursor": page["next"]}) if page["next"] else [])

    def wait_until_scored(name, count):
        def is_scored():
            summary = get(f"/datasets/{name}/configs/checks/summary")
            return summary["evaluators"]["polite"]["scored"] >= count and not summary["unscored"]

        wait_for(is_scored, explain=lambda: server.output)

    def check_each_row_is_scored_once(name, count):
        wait_until_scored(name, count)
        rows = items(f"/datasets/{name}/rows")
        results = [
            each for run in items("/runs", dataset=name) for each in items(f"/runs/{run['id']}/results")
        ]
        assert len(rows) == get(f"/datasets/{name}")["row_count"] == count
        assert sorted(result["row_id"] for result in results) == [row["id"] for row in rows]
        for row in rows:
            assert row["scores"]["polite"]["passed"] == ("thank" in row["cells"]["output"].lower())

    post(team, "/sources", name="airline")
    post(team, "/evaluators", name="polite", kind="contains", settings={"text": "thank"})
    checks = {"evaluators": [{"evaluator": "polite"}], "auto_run_on_append": True, "debounce_seconds": 0}
    for name, (mode, query, _) in DATASETS.items():
        post(team, "/datasets", name=name, mode=mode)
        post(team, f"/datasets/{name}/rules", name="rule", source="airline", filter=query, quiet_seconds=0)
        post(team, f"/datasets/{name}/configs", name="checks", **checks)

    stored = post(team, "/sources/airline/sessions", sessions=tau_bench)
    assert stored == {"sessions_created": 200, "sessions_updated": 0, "messages_added": 5308}
    for name, (_, _, count) in DATASETS.items():
        check_each_row_is_scored_once(name, count)
    assert len(items("/sources/airline/sessions", tool__any="transfer_to_human_agents")) == 48

    stored = post(team, "/sources/airline/sessions", sessions=tau_bench)
    assert stored == {"sessions_created": 0, "sessions_updated": 0, "messages_added": 0}
    # Once one more session is scored, the workers have read past the resend.
    chat = [{"role": "user", "content": "Hello?"}, {"role": "assistant", "content": "Thank you for waiting."}]
    post(
        team, "/sources/airline/sessions", sessions=[{"id": "made-up", "messages": chat, "tags": ["failed"]}]
    )
    for name, (_, _, count) in DATASETS.items():
        check_each_row_is_scored_once(name, count + 1)
