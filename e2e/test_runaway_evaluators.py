"""Evaluators that would run for ever or take all memory, on real workers."""

from e2e.harness import post, wait_for

CODE = r"""
import re

def evaluate(output):
    while output == "loop":
        pass
    kept = []
    while output == "hog":
        kept.append("x" * 1_000_000)
    return not re.search(r"^(a+)+\1$", output)
"""


def start_run(team, outputs, **evaluators):
    post(team, "/datasets", name="cases")
    post(team, "/datasets/cases/rows", rows=[{"cells": {"output": output}} for output in outputs])
    for kind, settings in evaluators.items():
        post(team, "/evaluators", name=kind, kind=kind, settings=settings)
    post(team, "/datasets/cases/configs", name="all", evaluators=[{"evaluator": kind} for kind in evaluators])
    return f"/runs/{post(team, '/datasets/cases/configs/all/runs', type='full')['id']}"


def results(team, run, evaluator):
    found = team.api.get(f"{run}/results").raise_for_status().json()["items"]
    return sorted((each for each in found if each["evaluator"] == evaluator), key=lambda each: each["row_id"])


def wait_until(team, run, status):
    wait_for(lambda: team.api.get(run).json()["status"] == status, explain=lambda: team.api.get(run).text)


def test_a_loop_a_hog_and_a_catastrophic_regex_cost_at_most_their_own_rows(team):
    outputs = ["loop", "fine", "hog", "fine", "a" * 5000 + "!", "fine"]
    run = start_run(team, outputs, python={"code": CODE}, regex={"pattern": "^(a+)+$"})
    wait_until(team, run, "partial")

    python = results(team, run, "python")
    assert "MAX_PYTHON_MILLISECONDS" in python[0]["reason"]
    assert "MAX_PYTHON_BYTES" in python[2]["reason"]
    assert [each["passed"] for each in python[1::2]] == [True] * 3
    assert [each["passed"] for each in results(team, run, "regex")] == [False] * 6


def test_many_endless_rows_hold_up_no_other_team_and_can_be_cancelled(team, make_team):
    other = make_team()
    run = start_run(team, ["loop"] * 40, python={"code": CODE}, length={"max": 9})
    wait_for(lambda: results(team, run, "python"))
    wait_until(other, start_run(other, ["fine"], python={"code": CODE}), "completed")

    assert len(results(team, run, "length")) == 40
    assert team.api.get(run).json()["status"] == "running"
    team.api.post(f"{run}/cancel").raise_for_status()
    wait_until(team, run, "cancelled")
