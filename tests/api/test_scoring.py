from autopop.models import Flag
from autopop.teams import flags
from tests.helpers.chats import chat

CONFIGS = "/datasets/cases/configs"


def test_an_evaluator_gets_a_version_for_each_change_to_its_check(api):
    made = api("POST", "/evaluators", {"name": "short", "kind": "length", "settings": {"max": 5}})
    assert made["settings"] == {"negate": False, "min": None, "max": 5}
    assert made["version"] == 1
    assert api("PATCH", "/evaluators/short", {"name": "brief"}) == made | {"name": "brief"}
    assert "settings.pattern" in api.refusal(422, "PATCH", "/evaluators/brief", {"kind": "regex"})
    assert "contains" in api.refusal(422, "PATCH", "/evaluators/brief", {"kind": "vibes"})["kind"]
    changed = api("PATCH", "/evaluators/brief", {"kind": "regex", "settings": {"pattern": "^.$"}})
    assert changed["kind"] == "regex"
    assert changed["settings"] == {"negate": False, "pattern": "^.$"}
    assert changed["version"] == 2
    assert api.items("/evaluators") == [api("GET", "/evaluators/brief")] == [changed]
    api("DELETE", "/evaluators/brief")
    assert api.items("/evaluators") == []


def test_a_config_keeps_what_a_change_leaves_out(api, dataset, make_evaluator):
    make_evaluator()
    made = api("POST", CONFIGS, {"name": "checks", "evaluators": [{"evaluator": "polite"}]})
    assert made["evaluators"] == [
        {"evaluator": "polite", "column_mapping": {"output": "output"}, "tag_rules": [], "version": None}
    ]
    assert made["auto_run_on_append"] is False
    assert made["debounce_seconds"] == 30
    assert made["max_concurrent"] == 5
    tag_rules = [{"when": "score_below", "value": 0.5, "tag": "weak"}]
    mapping = {"output": "Best Answer"}
    uses = [{"evaluator": "polite", "column_mapping": mapping, "tag_rules": tag_rules, "version": None}]
    for change in ({"auto_run_on_append": True}, {"evaluators": uses}, {}):
        made |= change
        assert api("PATCH", f"{CONFIGS}/checks", change) == made
    assert api.items(CONFIGS) == [api("GET", f"{CONFIGS}/checks")] == [made]
    api("DELETE", f"{CONFIGS}/checks")
    assert api.items(CONFIGS) == []


def test_automatic_runs_need_their_flag(api, dataset, make_config):
    make_config(dataset, auto_run_on_append=False)
    Flag.objects.filter(name=flags.AUTO_POPULATE).update(everyone=False)
    refusal = api.refusal(403, "PATCH", f"{CONFIGS}/checks", {"auto_run_on_append": True})
    assert flags.AUTO_POPULATE in refusal[None]


def test_a_run_gives_results_and_a_summary_that_outlast_its_config(
    api, dataset, make_dataset, make_config, add_outputs, drain
):
    config = make_config(dataset, auto_run_on_append=False)
    kind, curt, _ = add_outputs(dataset, "So sorry.", "No.", None)
    assert api("GET", f"{CONFIGS}/checks/summary")["unscored"] == 3
    run = api("POST", f"{CONFIGS}/checks/runs", {"type": "delta"})
    expected = {"config": "checks", "config_id": config.pk, "type": "delta", "trigger": "api", "row_count": 3}
    assert (expected | {"status": "queued"}).items() <= run.items()
    drain()

    counts = {"scored": 2, "passed": 1, "failed": 1, "errors": 0, "skipped": 1}
    totals = counts | {"mean": 0.5, "pass_rate": 0.5, "unscored": 0, "outdated": 0, "lower_is_better": False}
    totals |= {"labels": [], "has_more_labels": False}
    summary = {"unscored": 0, "evaluators": {"polite": totals}}
    assert api("GET", f"{CONFIGS}/checks/summary") == summary
    api("DELETE", f"{CONFIGS}/checks")
    run = api("GET", f"/runs/{run['id']}")
    assert (expected | counts | {"status": "completed", "done": 3}).items() <= run.items()
    assert api.items("/runs?dataset=cases") == [run]
    assert api.items(f"/runs?dataset={make_dataset('other').name}") == []
    results = api.items(f"/runs/{run['id']}/results")
    assert results[0] == {
        "id": results[0]["id"],
        "run_id": run["id"],
        "config_id": config.pk,
        "row_id": kind,
        "is_history_cut": False,
        "trial": 1,
        "evaluator": "polite",
        "status": "scored",
        "score": 1,
        "passed": True,
        "label": "",
        "reason": "Contains “sorry”",
    }
    assert results[1]["row_id"] == curt
    assert results[1]["passed"] is False
    assert results[2]["status"] == "skipped"


def test_a_cancelled_run_scores_nothing_more(api, names, drain):
    path = f"/runs/{api('POST', f'{CONFIGS}/checks/runs', {'type': 'full'})['id']}"
    assert api("POST", f"{path}/cancel", status=200)["status"] == "cancelled"
    drain()
    assert api.items(f"{path}/results") == []


def test_a_row_shows_the_scores_of_two_configs_that_share_an_evaluator(
    api, dataset, make_config, add_outputs, drain
):
    first, second = make_config(dataset), make_config(dataset, name="again")
    add_outputs(dataset, "So sorry.")
    drain()
    score = {"status": "scored", "score": 1, "passed": True, "label": "", "reason": "Contains “sorry”"}
    score["is_replay"] = False
    assert api.items("/datasets/cases/rows")[0]["scores"] == {
        "polite": score | {"config": "checks", "run_id": first.runs.get().pk},
        "again/polite": score | {"config": "again", "run_id": second.runs.get().pk},
    }


def test_a_config_made_before_any_row_reads_optional_inputs_too(api, dataset, drain):
    api("POST", "/evaluators", {"name": "fresh", "kind": "no_repeated_replies", "settings": {}})
    uses = [{"evaluator": "fresh"}]
    api(
        "POST",
        CONFIGS,
        {"name": "checks", "evaluators": uses, "auto_run_on_append": True, "debounce_seconds": 0},
    )
    cells = {"output": "The same long reply.", "history": chat("Hi", "The same long reply.")}
    api("POST", "/datasets/cases/rows", {"rows": [{"cells": cells}]})
    drain()
    assert api.items("/datasets/cases/rows")[0]["scores"]["fresh"]["passed"] is False
