"""Runs whose answers the client posts."""

import csv
import io
import random

import pytest

from autopop import limits, tasks
from autopop.datasets.rows import delete_rows
from autopop.db import clock
from autopop.evaluation.configs import EvaluatorUse
from autopop.maintenance import erasure
from autopop.models import Alert, HourlyRollup, Replay, Row
from autopop.monitoring import metrics
from tests.helpers.chats import chat

JUDGE = {"provider": "models", "model": "judge", "prompt": "Is {{ output }} kind?", "output": "boolean"}
RUNS = "/datasets/cases/configs/checks/runs"


@pytest.fixture
def config(dataset, make_config):
    return make_config(dataset, auto_run_on_append=False)


@pytest.fixture
def judged(dataset, make_config, make_evaluator, provider):
    evaluators = make_evaluator(), make_evaluator("judge", "llm_judge", **JUDGE)
    return make_config(dataset, *evaluators, auto_run_on_append=False)


def test_the_clients_answers_are_scored_and_the_run_ends_with_the_last(config, add, start, drain):
    first, second = add("One", "Two")
    run = start(name="pull 7", metadata={"commit": "4f2a"})
    assert run.tasks() == [
        {"row_id": first, "trial": 1, "cells": {"input": "One"}},
        {"row_id": second, "trial": 1, "cells": {"input": "Two"}},
    ]
    assert run.post({"row_id": second, "output": "No"}) == {"stored": 1, "repeated": 0, "remaining": 1}
    drain()
    assert (run.state["status"], run.state["failed"]) == ("running", 1)
    assert [task["row_id"] for task in run.tasks()] == [first]
    run.post({"row_id": first, "output": "So sorry"})
    drain()
    expected = {"status": "completed", "passed": 1, "name": "pull 7", "metadata": {"commit": "4f2a"}}
    assert run.state.items() >= (expected | {"answers": "client", "type": "full"}).items()


@pytest.mark.parametrize("seed", range(3))
def test_answers_in_any_order_and_sent_twice_are_each_scored_once(
    judged, add, start, drain, fake_provider, seed
):
    add(*map(str, range(7)))
    run, chance = start(trials=3), random.Random(seed)
    answers = [
        {"row_id": each["row_id"], "trial": each["trial"], "output": chance.choice(["sorry", "no"])}
        for each in run.tasks("?limit=2")
    ]
    assert len(answers) == 21
    for batch in (chance.choices(answers, k=5) for _ in range(6)):
        run.post(*batch)
        drain()
    run.post(*answers)
    drain()
    assert run.post(*(each | {"output": "Another"} for each in answers))["stored"] == 0
    found = [(r["row_id"], r["trial"], r["evaluator"], r["passed"]) for r in run.results("?limit=4")]
    assert sorted(found) == [
        (each["row_id"], each["trial"], name, each["output"] == "sorry")
        for each in answers
        for name in ("judge", "polite")
    ]
    assert (run.state["status"], run.state["total"], run.state["calls"]) == ("completed", 42, 2)
    assert len({each["id"] for each in run.results("?evaluator=polite&sort=-score&limit=2")}) == 21


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ({}, "neither an output nor tool calls"),
        ({"output": " \n", "tool_calls": []}, "neither an output nor tool calls"),
        ({"output": "sorry", "error": "KeyError: 'plan'"}, "The task failed. KeyError: 'plan'"),
        ({"tool_calls": [{"nameless": 1}]}, "must be a list of tool names"),
        ({"output": "sorry" * 50}, "AUTOPOP_MAX_TEXT_BYTES"),
    ],
)
def test_a_bad_answer_is_its_own_rows_error(config, add, start, drain, monkeypatch, answer, reason):
    bad, good = add("One", "Two")
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 200)
    run = start()
    run.post({"row_id": bad, **answer}, {"row_id": good, "output": {"said": "sorry"}})
    drain()
    failed, passed = run.results()
    assert (failed["status"], passed["passed"], run.state["status"]) == ("error", True, "partial")
    assert reason in failed["reason"]


def test_a_batch_that_names_no_task_is_refused_whole(config, add, start, api):
    [row] = add("One")
    run = start(trials=2)
    [later] = add("Two")
    given = [
        {"row_id": row, "trial": 1},
        {"row_id": later, "trial": 1},
        {"row_id": row, "trial": 3},
        {"row_id": row},
    ]
    problems = api.refusal(422, "POST", f"{run.path}/answers", {"answers": given})
    assert list(problems) == ["answers.1.row_id", "answers.2.trial", "answers.3.trial"]
    assert len(run.tasks()) == 2


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"type": "full", "trials": 2}, "trials"),
        ({"answers": "client", "trials": 101}, "trials"),
        ({"answers": "client", "type": "delta"}, "type"),
        ({"name": "No type"}, "type"),
        ({"answers": "client", "metadata": {"diff": "x" * 20_000}}, "metadata"),
    ],
)
def test_a_run_that_cannot_be_made_is_refused_by_its_field(config, api, body, field):
    assert list(api.refusal(422, "POST", RUNS, body)) == [field]


def test_only_an_experiment_has_tasks(config, add, api):
    add("One")
    run = api("POST", RUNS, {"type": "full"})["id"]
    assert "takes no answers" in api.refusal(422, "GET", f"/runs/{run}/tasks")[None]
    assert "takes no answers" in api.refusal(422, "POST", f"/runs/{run}/answers", {"answers": []})[None]


def test_a_page_of_tasks_is_cut_by_size_and_its_cursor_outlasts_answers(config, add, start, api, monkeypatch):
    add(*["x" * 100] * 3)
    monkeypatch.setattr(limits, "MAX_PAGE_BYTES", 450)
    run, cursor, sizes = start(trials=2), "", []
    while cursor is not None:
        page = api("GET", f"{run.path}/tasks?cursor={cursor}")
        sizes.append(run.answer(page["items"], output="Hi")["stored"])
        cursor = page["next"]
    assert sizes == [3, 3]
    assert list(api.refusal(422, "GET", f"{run.path}/tasks?cursor=nonsense")) == ["cursor"]


def test_experiments_leave_production_and_each_other_alone(
    dataset, source, make_rule, make_config, make_evaluator, send, start, drain, api
):
    make_rule(dataset=dataset)
    rule = {"when": "failed", "tag": "rude"}
    config = make_config(dataset, EvaluatorUse(make_evaluator(), None, [rule]))
    send("s1", chat("Hi", "sorry"))
    drain()
    waiting = start()
    send("s2", chat("Hello", "sorry"))
    drain()
    assert config.runs.filter(trigger="auto", status="completed").count() == 2

    def production():
        paths = ("rows", "configs/checks/summary", "configs/checks/trend")
        return [api("GET", f"/datasets/cases/{path}") for path in paths], list(HourlyRollup.objects.values())

    before, others = production(), [start() for _ in range(4)]
    others[0].answer(output="Go away")
    for run in others[1:]:
        run.answer(error="It broke")
    drain()
    tasks.sweep()
    drain()
    assert [run.state["status"] for run in (waiting, *others)] == ["running", "completed", *["failed"] * 3]
    assert production() == before
    assert not Alert.objects.exists()
    assert [session.tags for session in source.sessions.all()] == [[], []]
    assert metrics.oldest_run(clock.now()) == 0
    api("POST", RUNS, {"type": "full"})
    assert waiting.state["status"] == "running"


def test_a_run_with_no_answer_for_an_hour_is_cancelled_with_that_reason(config, add, start, drain):
    first, second = add("One", "Two")
    silent, slow = start(), start()
    drain(3000)
    slow.post({"row_id": first, "output": "sorry"})
    drain(700)
    tasks.sweep()
    assert (silent.state["status"], silent.state["error"]) == (
        "cancelled",
        "The client sent no answer for an hour.",
    )
    assert slow.state["status"] == "running"
    drain(3000)
    tasks.sweep()
    assert (slow.state["status"], slow.state["passed"], slow.tasks()) == ("cancelled", 1, [])
    assert slow.post({"row_id": first, "output": "sorry"})["repeated"] == 1
    assert "no answer for an hour" in slow.post({"row_id": second, "output": "Late"}, status=409)["detail"]


def test_a_run_that_has_every_answer_is_not_cancelled_while_it_waits_for_workers(
    config, add, start, drain, pass_time
):
    add("One")
    run = start()
    run.answer(output="sorry")
    pass_time(4000)
    tasks.sweep()
    drain()
    assert run.state["status"] == "completed"


def test_a_retry_keeps_good_answers_and_asks_again_for_the_rest(config, add, start, drain, api):
    good, broken, missing = add("One", "Two", "Three")
    run = start(name="pull 7")
    run.post({"row_id": good, "output": "sorry"}, {"row_id": broken, "error": "Timeout"})
    drain()
    assert "has not ended" in api.refusal(422, "POST", f"{run.path}/retry")[None]
    api("POST", f"{run.path}/cancel", status=200)
    again = run.then("retry")
    assert [task["row_id"] for task in again.tasks()] == [broken, missing]
    again.answer(output="sorry")
    drain()
    assert (again.state["status"], again.state["passed"], again.state["name"]) == ("completed", 3, "pull 7")
    assert "nothing to retry" in api.refusal(422, "POST", f"{again.path}/retry")[None]


def test_a_rescore_scores_the_same_answers_with_the_present_evaluators(config, add, start, drain, api):
    good, _ = add("One", "Two")
    run = start()
    run.post({"row_id": good, "output": "Thanks"})
    api("POST", f"{run.path}/cancel", status=200)
    api("PATCH", "/evaluators/polite", {"settings": {"text": "thanks"}})
    again = run.then("rescore")
    drain()
    passed, missing = again.results()
    assert (passed["passed"], missing["reason"]) == (True, "The task failed. The client sent no answer.")
    assert again.state["status"] == "partial"


def test_edits_in_the_middle_do_not_change_the_run(dataset, config, add, start, drain, api):
    edited, deleted = add("One", "Two")
    run = start()
    before = run.tasks()
    api("PATCH", f"/datasets/cases/rows/{edited}", {"cells": {"input": "Changed"}})
    delete_rows(dataset=dataset, rows=Row.objects.filter(pk=deleted))
    api("PATCH", "/evaluators/polite", {"settings": {"text": "thanks"}})
    api("POST", "/evaluators", {"name": "other", "kind": "contains", "settings": {"text": "x"}})
    api(
        "PATCH", "/datasets/cases/configs/checks", {"name": "renamed", "evaluators": [{"evaluator": "other"}]}
    )
    api("DELETE", "/evaluators/polite")
    assert run.tasks() == before
    run.answer(output="sorry")
    drain()
    assert (run.state["status"], run.state["passed"]) == ("completed", 2)


def test_deleting_the_config_cancels_the_run_and_the_dataset_removes_it(config, add, start, api, drain):
    [row] = add("One")
    run = start()
    api("DELETE", "/datasets/cases/configs/checks")
    assert "The config was deleted" in run.post({"row_id": row, "output": "Hi"}, status=409)["detail"]
    api("DELETE", "/datasets/cases")
    run.post({"row_id": row, "output": "Hi"}, status=404)


def test_answers_and_errors_are_masked_as_the_dataset_is(dataset, config, add, start, api, drain):
    first, second = add("One", "Two")
    run = start()
    api("PATCH", "/datasets/cases", {"masks": ["email"]})
    said = "Write to ann@example.com"
    calls = [{"name": "mail", "arguments": {"to": said}}]
    run.post(
        {"row_id": first, "output": said, "tool_calls": calls, "context": [said]},
        {"row_id": second, "error": said},
    )
    drain()
    stored = str([*Replay.objects.values(), run.results()])
    assert "Write to" in stored
    assert "ann@" not in stored


def test_erasure_reaches_answers_and_no_run_waits_for_an_erased_row(dataset, config, add, start, drain):
    answered, late, never, kept = add("One", "Two", "Three", "Four")
    run = start()
    run.post({"row_id": answered, "output": "A secret"})
    drain()
    erasure.erase_rows(dataset=dataset, rows=Row.objects.filter(pk__in=[answered, late, never]))
    assert [task["row_id"] for task in run.tasks()] == [kept]
    run.post({"row_id": late, "output": "A secret"}, {"row_id": kept, "output": "sorry"})
    drain()
    assert (run.state["status"], run.state["skipped"]) == ("completed", 2)
    again = run.then("rescore")
    drain()
    assert again.state["skipped"] == 3
    assert "secret" not in str(list(Replay.objects.values()))


def test_each_trial_is_read_and_exported_with_its_own_answer(config, add, start, drain, api):
    [row] = add("One")
    run = start(trials=2)
    run.post({"row_id": row, "trial": 2, "output": "No"}, {"row_id": row, "trial": 1, "output": "sorry"})
    drain()
    details = [api("GET", f"{run.path}/results/{each['id']}") for each in run.results()]
    assert [(each["trial"], each["candidate"]["output"]) for each in details] == [(1, "sorry"), (2, "No")]
    text = b"".join(api.send("GET", f"{run.path}/export?format=csv").streaming_content).decode("utf-8-sig")
    lines = list(csv.DictReader(io.StringIO(text)))
    assert [(each["candidate.trial"], each["candidate.output"]) for each in lines] == [
        ("1", "sorry"),
        ("2", "No"),
    ]


def test_runs_are_found_by_name_and_metadata(config, start, api):
    first = start(name="Shorter prompt", metadata={"commit": "4f2a9c1", "by": 'Zoë "Z"'}).id
    second = start(name="100% new", metadata={"pull": {"number": 712}}).id
    for words, ids in {
        "SHORTER": [first],
        "4f2a prompt": [first],
        'Zo%C3%AB "Z"': [first],
        "712": [second],
        "%25": [second],
        "%00": [],
    }.items():
        assert [run["id"] for run in api.items(f"/runs?q={words}")] == ids


def test_a_snapshot_and_a_column_can_be_deleted_in_the_middle(config, add, start, drain, api, owner):
    add({"input": "One", "plan": "pro"})
    api("POST", "/datasets/cases/snapshots", {"name": "v1"})
    add("Later")
    run = start(snapshot="v1")
    api("DELETE", "/datasets/cases/snapshots/v1")
    api("DELETE", "/datasets/cases/columns/plan", status=200)
    api("PATCH", "/datasets/cases", {"name": "renamed"})
    drain()
    assert [task["cells"] for task in run.tasks()] == [{"input": "One", "plan": "pro"}]
    run.answer(output="sorry")
    drain()
    again = run.then("rescore")
    drain()
    assert (again.state["status"], again.state["passed"], again.state["total"]) == ("completed", 1, 1)
    assert owner.get(f"/t/acme{run.path}/results/{run.results()[0]['id']}/").status_code == 200


def test_a_mask_that_is_added_later_reaches_stored_answers(config, add, start, api, drain):
    add({"input": "One", "output": "Nothing personal"})
    run = start()
    run.answer(output="Write to ann@example.com", context=["ann@example.com"])
    drain()
    api("PATCH", "/datasets/cases", {"masks": ["email"], "mask_existing": True})
    drain()
    assert "Write to" in Replay.objects.get().output
    assert "ann@" not in str(Replay.objects.values().get())


@pytest.mark.parametrize(
    "field", ["output", "tool_calls", "context", "error", "latency_ms", "tokens", "trial"]
)
def test_no_value_in_an_answer_is_a_fault_or_holds_up_the_run(config, add, start, drain, api, owner, field):
    odd = [
        "\0\ud800",
        0,
        -1,
        10**30,
        1e308,
        False,
        [],
        [None],
        {},
        {"\0": ["\0"]},
        [{"name": "\0", "arguments": 7}],
    ]
    rows = add(*map(str, range(len(odd))))
    run = start()
    for row, value in zip(rows, odd, strict=True):
        body = {"answers": [{"row_id": row, "output": "sorry", field: value}]}
        assert api.send("POST", f"{run.path}/answers", body).status_code in (200, 422), value
    run.answer(output="sorry")
    drain()
    assert run.state["status"] in ("completed", "partial")
    for path in ("/", *(f"/results/{each['id']}/" for each in run.results())):
        assert owner.get(f"/t/acme{run.path}{path}").status_code == 200


def test_an_experiment_with_no_rows_ends_at_once(config, start):
    run = start()
    assert (run.state["status"], run.tasks()) == ("completed", [])


@pytest.mark.parametrize("mode", ["message", "session"])
def test_rows_from_traffic_hide_their_answer_from_the_task_and_from_each_check(
    make_dataset, make_rule, api, send, start, drain, mode
):
    dataset = make_dataset(mode=mode)
    make_rule(dataset=dataset)
    api("POST", "/evaluators", {"name": "same", "kind": "equals", "settings": {}})
    api("POST", "/evaluators", {"name": "varied", "kind": "no_repeated_replies", "settings": {}})
    same = {"evaluator": "same", "column_mapping": {"output": "output", "expected": "output"}}
    api("POST", "/datasets/cases/configs", {"name": "checks", "evaluators": [same, {"evaluator": "varied"}]})
    send("s1", chat("Hi", "Hello, how can I help you?", "A refund", "The secret answer"))
    drain()
    run = start()
    last = run.tasks()[-1]
    assert "A refund" in str(last)
    assert "secret" not in str(run.tasks())
    run.answer([last], output="Hello, how can I help you?")
    drain()
    assert [(each["evaluator"], each["passed"]) for each in run.results()] == [
        ("same", False),
        ("varied", False),
    ]


def test_a_config_with_a_candidate_takes_the_clients_answers_and_asks_no_model(
    dataset, make_config, add, start, drain, api, provider, fake_provider
):
    add("One")
    make_config(dataset, candidate={"provider": "models", "model": "small"}, auto_run_on_append=False)
    run = start()
    assert [task["cells"] for task in run.tasks()] == [{"input": "One"}]
    api("PATCH", "/datasets/cases/configs/checks", {"candidate": {"provider": "models", "model": "large"}})
    run.answer(output="No")
    drain()
    assert (run.state["status"], run.state["failed"], fake_provider.requests) == ("completed", 1, [])
