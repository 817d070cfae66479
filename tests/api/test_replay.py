import pytest

from autopop import replay_marks
from tests.helpers import fake_provider as fake
from tests.helpers.api import CHAT


def test_a_config_names_a_candidate_and_its_runs_show_the_fresh_answer(
    api, names, provider, fake_provider, drain
):
    fake_provider.behaviour = lambda request: fake.content("Found it.")
    candidate = {"provider": "models", "model": "next"}
    checks = "/datasets/cases/configs/checks"
    assert "evaluators" in api.refusal(422, "PATCH", checks, {"candidate": candidate})
    body = {"name": "next", "candidate": candidate, "evaluators": [{"evaluator": "polite"}]}
    config = api("POST", "/datasets/cases/configs", body)
    assert config["evaluators"][0]["column_mapping"] == {"output": "candidate.output"}
    changed = api("PATCH", "/datasets/cases/configs/next", {"max_concurrent": 2})
    assert changed["candidate"] == config["candidate"]
    run = f"/runs/{api('POST', '/datasets/cases/configs/next/runs', {'type': 'full'})['id']}"
    drain()
    assert api("GET", run)["replayed"] == 1
    assert api("GET", run)["candidate"]["model"] == "next"
    [result] = api.items(f"{run}/results")
    assert api("GET", f"{run}/results/{result['id']}")["candidate"]["output"] == "Found it."
    scores = api.items("/datasets/cases/rows")[0]["scores"]
    marked = {name: (each["passed"], each["is_replay"]) for name, each in scores.items()}
    assert marked == {"polite": (True, False), "next/polite": (False, True)}
    dropped = api("PATCH", "/datasets/cases/configs/next", body | {"candidate": None})
    assert dropped["candidate"] is None
    assert dropped["evaluators"][0]["column_mapping"] == {"output": "output"}


@pytest.mark.parametrize("header", ["traceparent", "baggage", replay_marks.HEADER, None])
def test_a_marked_request_is_stored_apart_and_no_rule_takes_it(api, names, drain, header):
    mark, headers = replay_marks.new_mark(7)
    body = {"sessions": [{"id": "s1" if header else mark, "messages": CHAT * 2}]}
    api(
        "POST", "/sources/bot/sessions", body, headers={header: headers[header]} if header else {}, status=200
    )
    api("POST", "/datasets/cases/rules/rule/backfill", {}, status=202)
    drain()
    stored = f"{mark}-s1" if header else mark
    assert {each["id"]: each["message_count"] for each in api.items("/sources/bot/sessions")} == {
        "s1": 2,
        stored: 4,
    }
    assert api("GET", "/datasets/cases")["row_count"] == 1
    assert api("GET", f"/datasets/cases/rules/rule/explain?session={stored}")["place"] == "replay"
