"""Judges under real workers, against a server that misbehaves."""

import random
from collections import Counter

import pytest

from e2e.harness import post, wait_for
from e2e.steps import add, set_up, summary
from tests.helpers import fake_provider as fake


@pytest.fixture
def models():
    with fake.FakeProvider() as server:
        yield server


def test_every_row_ends_scored_or_with_a_cause_within_the_limit(server, team, models):
    dice, hangs = random.Random(4), iter([fake.hang()])
    faults = [fake.status(429, retry_after=0.2), fake.status(500)]

    def misbehave(request):
        if "row 7." in request.text and (hang := next(hangs, None)):
            return hang
        if dice.random() < 0.15:
            return dice.choice(faults)
        is_odd = "odd" in request.text
        return fake.rejects_format(then=fake.content("{oops") if is_odd else fake.verdict(True, delay=0.02))

    models.behaviour = misbehave
    set_up(team, models, judges=2, max_concurrent=4)
    for batch in range(3):
        add(
            team, *(f"{'odd' if n % 5 == 0 else 'fine'} row {n}." for n in range(batch * 10, batch * 10 + 10))
        )
    wait_for(lambda: summary(team)["unscored"] == 0, explain=lambda: server.output)

    for name in ("judge0", "judge1"):
        found = summary(team)["evaluators"][name]
        assert found["scored"] == 24
        assert found["errors"] == 6
        assert found["mean"] == 1
    runs = team.api.get("/runs").json()["items"]
    results = [each for run in runs for each in team.api.get(f"/runs/{run['id']}/results").json()["items"]]
    assert len(results) == 90
    assert all(each["reason"] for each in results) is True
    assert 2 <= models.most_at_once <= 4


def test_configs_that_race_pay_for_an_input_at_most_once_each_and_later_rows_reuse_it(server, team, models):
    def score_everything():
        add(team, *map(str, range(60)))
        wait_for(lambda: not any(summary(team, f"checks{n}")["unscored"] for n in range(3)))
        return Counter(request.text for request in models.requests)

    models.behaviour = lambda request: fake.verdict(True, delay=0.05)
    set_up(team, models, configs=3)
    calls = score_everything()
    assert len(calls) == 60
    assert max(calls.values()) <= 3
    assert score_everything() == calls
    assert summary(team)["evaluators"]["judge0"]["scored"] == 120


def test_hung_judges_delay_neither_quick_checks_nor_another_team(server, make_team, models):
    stuck, other = make_team(), make_team()
    models.behaviour = lambda request: fake.verdict(True) if "free" in request.text else fake.hang()
    # More jobs than there are workers.
    set_up(stuck, models, judges=8, max_concurrent=8)
    set_up(other, models)
    add(stuck, "first")
    wait_for(lambda: models.most_at_once == 8)
    add(stuck, "second")
    add(other, "free")
    wait_for(lambda: summary(stuck)["evaluators"]["short"]["scored"] == 2 and not summary(other)["unscored"])
    assert sum("first" in request.text for request in models.requests) == 8  # none has timed out yet
    runs = stuck.api.get("/runs").json()["items"]
    assert [run["status"] for run in runs] == ["running"] * 2
    for run in runs:
        post(stuck, f"/runs/{run['id']}/cancel")
