def test_a_run_of_a_snapshot_scores_the_old_versions(api, dataset, make_config, add_outputs, drain):
    make_config(dataset, auto_run_on_append=False)
    edited, deleted, gone = add_outputs(dataset, "sorry", "so sorry", "no")
    api("DELETE", f"/datasets/cases/rows/{gone}")
    api("POST", "/datasets/cases/snapshots", {"name": "v1"})
    api("PATCH", f"/datasets/cases/rows/{edited}", {"cells": {"output": "no"}})
    api("DELETE", f"/datasets/cases/rows/{deleted}")
    add_outputs(dataset, "new")
    run = api("POST", "/datasets/cases/configs/checks/runs", {"type": "full", "snapshot": "v1"})
    drain()
    assert run["snapshot"] == "v1"
    results = api.items(f"/runs/{run['id']}/results")
    assert [(each["row_id"], each["passed"]) for each in results] == [(edited, True), (deleted, True)]
