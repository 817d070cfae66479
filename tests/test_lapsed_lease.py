"""A worker that wakes from a freeze, with questions that it was granted before."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from autopop.runs.calling import Calls


@pytest.mark.parametrize(("seconds_left", "expected"), [(20, ["first", "second"]), (-1, ["first"])])
def test_no_call_starts_once_the_lease_has_run_out(seconds_left, expected):
    asked = []

    async def ask(values):
        asked.append(values)
        calls.leased_until = time.monotonic() + seconds_left

    async def work():
        calls.launch()
        while calls._flying:
            await asyncio.sleep(0)

    calls = Calls(SimpleNamespace(ask=ask, trouble=None))
    calls.slots, calls.leased_until = 1, time.monotonic() + 20
    calls.ready.extend(SimpleNamespace(values=each) for each in ("first", "second"))
    asyncio.run(work())
    assert asked == expected
