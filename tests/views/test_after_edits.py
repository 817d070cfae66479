"""Figures, waiting runs and alerts follow an edit to a row, an evaluator or a config."""

import pytest

from autopop.db import queue
from autopop.evaluation.providers import save_provider
from autopop.maintenance.deletion import delete_dataset
from autopop.models import Alert, Provider
from tests.helpers import fake_provider as fake
from tests.helpers.api import Api
from tests.helpers.pages import text

ROWS, CONFIG = "/datasets/cases/rows", "/datasets/cases/configs/checks"
PAGE = "/t/acme/datasets/cases/configs/checks/"
PROMPT = "Is {{ output }} kind?"
OLD_MODEL, NEW_MODEL = {"provider": "models", "model": "old"}, {"provider": "models", "model": "new"}


@pytest.fixture
def api(team):
    return Api(team)


@pytest.fixture
def add(api, dataset):
    def add(*outputs, **more):
        rows = [{"cells": {"input": "Why?", "output": output, **more}} for output in outputs]
        return api("POST", ROWS, {"rows": rows})["ids"]

    return add


@pytest.fixture
def judge(make_evaluator, provider):
    return make_evaluator("judge", "llm_judge", provider="models", model="m", prompt=PROMPT, output="boolean")


@pytest.fixture
def edit_judge(api, judge):
    def edit(**changes):
        settings = api("GET", "/evaluators/judge")["settings"] | changes
        return api("PATCH", "/evaluators/judge", {"settings": settings})

    return edit


@pytest.fixture
def run(api, drain):
    def run(type="delta"):
        started = api("POST", f"{CONFIG}/runs", {"type": type})
        drain()
        return api("GET", f"/runs/{started['id']}")

    return run


def totals(api, evaluator="polite"):
    return api("GET", f"{CONFIG}/summary")["evaluators"][evaluator]


def open_alerts():
    return list(Alert.objects.filter(resolved_at=None).values_list("kind", flat=True))


def test_an_edit_to_a_cell_that_no_evaluator_reads_keeps_the_pass_rate(api, dataset, make_config, add, run):
    make_config(dataset, auto_run_on_append=False)
    _, *failed = add("So sorry.", "No.", "Never.", "Go away.")
    run()
    for row in failed:
        api("PATCH", f"{ROWS}/{row}", {"cells": {"expected": "Sorry."}})
    assert totals(api)["pass_rate"] == 0.25
    assert [row["id"] for row in api.items(f"{ROWS}?outcome=failed")] == failed
    assert run()["row_count"] == 0


def test_an_edit_withdraws_only_the_results_that_read_the_cell(
    api, dataset, make_config, make_evaluator, add, run
):
    uses = make_evaluator(), make_evaluator("same", "equals", case_sensitive=True)
    make_config(dataset, *uses, auto_run_on_append=False)
    [row] = add("No.", expected="Yes.")
    run()
    api("PATCH", f"{ROWS}/{row}", {"cells": {"expected": "No."}})
    assert totals(api)["failed"] == 1
    assert totals(api, "same")["unscored"] == 1


def test_a_result_counts_if_another_cell_was_edited_while_it_was_made(api, dataset, make_config, add, drain):
    make_config(dataset, auto_run_on_append=False)
    kept, changed = add("No.", "Never.")
    api("POST", f"{CONFIG}/runs", {"type": "full"})
    api("PATCH", f"{ROWS}/{kept}", {"cells": {"note": "Seen."}})
    api("PATCH", f"{ROWS}/{changed}", {"cells": {"output": "Sorry."}})
    drain()
    assert [row["id"] for row in api.items(f"{ROWS}?outcome=failed")] == [kept]


@pytest.mark.parametrize(("column", "calls"), [("note", 1), ("output", 1), ("input", 2), ("system", 2)])
def test_a_replay_is_paid_for_again_only_if_the_candidate_would_be_sent_something_else(
    column, calls, api, dataset, make_config, provider, fake_provider, add, drain
):
    make_config(dataset, candidate=OLD_MODEL)
    [row] = add("Recorded.")
    drain()
    api("PATCH", f"{ROWS}/{row}", {"cells": {column: "Changed."}})
    drain()
    assert len(fake_provider.requests) == calls
    assert totals(api)["scored"] == 1


@pytest.mark.parametrize("placeholder", ["{{ policy }}", "{{ policy? }}"])
def test_a_new_input_reads_the_column_of_its_name(
    placeholder, dataset, make_config, judge, edit_judge, fake_provider, add, run
):
    make_config(dataset, judge, auto_run_on_append=False)
    add("No.", policy="Always apologise.")
    assert edit_judge(prompt=f"{PROMPT} {placeholder}")["warnings"] == []
    run()
    assert "Always apologise." in fake_provider.requests[0].text


def test_a_mapping_keeps_its_choices_as_inputs_come_and_go(api, dataset, make_config, judge, edit_judge):
    edit_judge(prompt=PROMPT + "{{ policy }} {{ hint? }}")
    judge.refresh_from_db()
    make_config(dataset, (judge, {"output": "answer", "policy": "rules"}))
    edit_judge(prompt=PROMPT + "{{ hint? }}")
    uses = api("GET", CONFIG)["evaluators"]
    assert uses[0]["column_mapping"] == {"output": "answer"}
    api("PATCH", CONFIG, {"evaluators": uses})
    edit_judge(prompt=PROMPT + "{{ policy }} {{ hint? }}")
    assert api("GET", CONFIG)["evaluators"][0]["column_mapping"] == {"output": "answer", "policy": "rules"}


def test_in_a_replay_a_new_input_for_tool_calls_reads_the_fresh_ones(
    api, dataset, make_config, judge, edit_judge, add
):
    add("No.")
    make_config(dataset, judge, candidate=OLD_MODEL)
    assert edit_judge(prompt=PROMPT + "{{ tool_calls }}")["warnings"] == []
    assert api("GET", CONFIG)["evaluators"][0]["column_mapping"]["tool_calls"] == "candidate.tool_calls"


@pytest.mark.parametrize("placeholder", ["{{ policy }}", "{{ policy? }}"])
def test_saving_names_the_configs_that_cannot_supply_a_new_input(
    placeholder, dataset, make_config, judge, edit_judge, add, submit
):
    add("No.")
    make_config(dataset, judge)
    changes = {"settings.prompt": PROMPT + placeholder}
    page = submit("/t/acme/evaluators/judge/edit", changes, follow=True)
    assert "cases/checks cannot supply the input “policy”" in text(page)
    assert "cases/checks cannot supply the input “policy”" in edit_judge()["warnings"][0]


def test_runs_that_skip_every_row_fail_and_raise_an_alert(
    api, dataset, make_config, judge, edit_judge, add, drain, owner
):
    make_config(dataset, judge)
    edit_judge(prompt=PROMPT + "{{ policy }}")
    for _ in range(3):
        add("No.")
        drain()
    runs = api.items("/runs")
    assert [each["status"] for each in runs] == ["failed"] * 3
    assert "Every row was skipped. The input “policy” is missing" in runs[0]["error"]
    assert open_alerts() == ["config_failing"]
    assert Alert.objects.get().rows_url.endswith("outcome=skipped")
    assert "cannot supply the input “policy”" in text(owner.get(PAGE))


@pytest.mark.parametrize("cure", ["map the input", "fill the column"])
def test_skipped_rows_can_be_retried(cure, api, dataset, make_config, judge, edit_judge, add, run, drain):
    make_config(dataset, judge, auto_run_on_append=False)
    edit_judge(prompt=PROMPT + "{{ policy }}")
    [row] = add("So sorry.")
    skipped = run()
    if cure == "map the input":
        use = {"evaluator": "judge", "column_mapping": {"output": "output", "policy": "input"}}
        api("PATCH", CONFIG, {"evaluators": [use]})
    else:
        api("PATCH", f"{ROWS}/{row}", {"cells": {"policy": "Be kind."}})
    api("POST", f"/runs/{skipped['id']}/retry")
    drain()
    assert totals(api, "judge")["passed"] == 1
    api.refusal(422, "POST", f"/runs/{skipped['id']}/retry")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (OLD_MODEL, NEW_MODEL),
        (OLD_MODEL, OLD_MODEL | {"system": "Be kind."}),
        (None, NEW_MODEL),
        (OLD_MODEL, None),
    ],
)
def test_scores_of_another_candidate_leave_the_summary(
    before, after, api, dataset, make_config, provider, add, run, drain
):
    make_config(dataset, candidate=before, auto_run_on_append=False)
    add("So sorry.", "No.")
    run()
    under_way = api("POST", f"{CONFIG}/runs", {"type": "full"})
    api("PATCH", CONFIG, {"candidate": after, "evaluators": [{"evaluator": "polite"}]})
    drain()
    assert api("GET", f"/runs/{under_way['id']}")["scored"] == 2
    assert totals(api)["scored"] == 0
    assert api("GET", f"{CONFIG}/summary")["unscored"] == 2
    assert len(api.items(f"{ROWS}?outcome=unscored")) == 2
    assert run()["row_count"] == 2


def test_saving_a_config_with_the_same_candidate_keeps_its_scores(
    api, dataset, make_config, provider, add, run
):
    make_config(dataset, candidate=OLD_MODEL, auto_run_on_append=False)
    add("No.")
    run()
    api("PATCH", CONFIG, {"candidate": OLD_MODEL, "name": "checks"})
    assert totals(api)["scored"] == 1


@pytest.mark.parametrize("edit", ["version", "mapping"])
def test_results_from_earlier_settings_are_marked(edit, api, dataset, make_config, add, run, owner):
    make_config(dataset, auto_run_on_append=False)
    add("So sorry.", "Sorry!")
    run()
    if edit == "version":
        api("PATCH", "/evaluators/polite", {"settings": {"text": "thanks"}})
    else:
        api("PATCH", CONFIG, {"evaluators": [{"evaluator": "polite", "column_mapping": {"output": "input"}}]})
    add("Sorry.")
    run()
    assert totals(api)["outdated"] == 2
    assert "2 of 3 results are from an earlier version or mapping" in text(owner.get(PAGE))
    assert "With the present ones, 0% of 1 pass" in text(owner.get(PAGE))
    assert "2 from earlier settings" in text(owner.get("/t/acme/"))
    assert "Includes results from earlier settings" in text(owner.get("/t/acme/"))
    run("full")
    assert totals(api)["outdated"] == 0


@pytest.fixture
def outage(team, dataset, make_config, judge, fake_provider, add, drain):
    """Two automatic runs that have waited for a dead provider until it raised an alert."""
    save_provider(
        Provider(team=team, name="spare", kind="openai", base_url=f"{fake_provider.url}/spare"), api_key=""
    )
    fake_provider.behaviour = lambda request: (
        fake.usual(request) if "spare" in request.path else fake.status(503)
    )

    def begin(**settings):
        make_config(dataset, judge, **settings)
        add("So sorry.", "No.")
        for _ in range(4):
            drain(after=130)
        assert open_alerts() == ["provider_down"]

    return begin


def test_one_click_takes_over_the_rows_that_wait_for_a_former_provider(api, outage, edit_judge, drain, owner):
    outage()
    edit_judge(provider="spare")
    assert "1 run is waiting for a provider" in text(owner.get(PAGE))
    owner.post(f"{PAGE}run", {"type": "delta"})
    drain()
    assert [each["status"] for each in api.items("/runs")] == ["completed", "cancelled"]
    assert totals(api, "judge")["scored"] == 2
    assert open_alerts() == []


def test_a_run_takes_over_the_rows_that_wait_for_a_former_candidate(api, outage, edit_judge, run):
    edit_judge(provider="spare")
    outage(candidate=OLD_MODEL)
    api("PATCH", CONFIG, {"candidate": OLD_MODEL | {"provider": "spare"}})
    assert run()["scored"] == 2
    assert open_alerts() == []


def test_a_run_that_waits_with_the_present_settings_keeps_its_rows(api, outage, owner):
    outage()
    page = owner.post(f"{PAGE}run", {"type": "delta"}, follow=True)
    assert "every unscored row is already queued" in text(page)
    assert [each["status"] for each in api.items("/runs")] == ["running"]


def test_a_healthy_run_of_an_earlier_version_is_left_to_finish(
    api, dataset, make_config, judge, edit_judge, add, run
):
    make_config(dataset, judge, auto_run_on_append=False)
    add("No.")
    earlier = api("POST", f"{CONFIG}/runs", {"type": "full"})
    edit_judge(model="other")
    assert run()["row_count"] == 1
    assert api("GET", f"/runs/{earlier['id']}")["status"] == "completed"
    assert totals(api, "judge")["outdated"] == 0


@pytest.mark.parametrize("end", ["cancel the run", "delete the config", "delete the dataset"])
def test_a_providers_alert_ends_when_nothing_waits_for_it(end, api, outage, dataset, drain):
    outage()
    if end == "cancel the run":
        api("POST", f"/runs/{api.items('/runs')[0]['id']}/cancel", status=200)
    elif end == "delete the config":
        api("DELETE", CONFIG)
    else:
        delete_dataset(dataset)
        queue.wake(queue.SWEEP)
    drain()
    assert open_alerts() == []
