"""The arithmetic of `make chaos`'s timed checks."""

from types import SimpleNamespace

import pytest

from chaos import checks
from chaos.faults import Fault
from chaos.progress import Progress


@pytest.mark.parametrize(
    ("moves", "kills", "longest"),
    [
        ([0, 21, 40, 50], [1], 20),
        ([0, 45, 50], [1, 20], 25),  # each restart has its own time
        ([0, 45, 50], [1, 40], 39),  # a later one excuses nothing before it
        ([0, 45, 50], [1, 2], 43),
        ([0, 5], [1], 45),  # it never moves again
    ],
)
def test_every_stall_is_timed(moves, kills, longest):
    progress = Progress(None)
    progress.moves["stage"] = [(at, at) for at in moves]
    faults = [Fault("kill web", at, at) for at in kills]
    assert max(progress.delays(faults, until=50))[0] == longest


@pytest.mark.parametrize(("port", "arrival", "age"), [(1, 22.1, 0), (2, 22.1, 4), (1, 24, 4)])
def test_only_a_call_that_a_freeze_caught_in_flight_is_put_down_to_it(port, arrival, age):
    faults = [Fault("freeze worker", 0, 22, "slow", ports=(1,)), Fault("kill worker", 24.4, 24.4, "slow")]
    judge = SimpleNamespace(calls={"prompt": [(20.2, 9), (arrival, port)]})
    assert checks.repeated_calls(judge, faults)[0][0][0] == pytest.approx(age)
