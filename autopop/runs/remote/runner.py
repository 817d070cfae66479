"""Runs jobs of outside calls.

They share one event loop in each slow worker, so any number can wait on a slow service while the
worker stays free. A job's lease, as for any other job, is what makes a crash harmless.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import TypeVar
from weakref import WeakValueDictionary

from django.db import close_old_connections

from autopop import outbound
from autopop.evaluators.remote import SetupError
from autopop.runs.leases import LEASE
from autopop.runs.remote.remote_job import Grant, PendingCall, RemoteJob, SavedCall
from autopop.runs.remote.retrying_client import (
    CallResult,
    LeaseExpired,
    ProviderUnavailable,
    RetryingClient,
    connect,
)

logger = logging.getLogger(__name__)

T = TypeVar("T")

COMMIT_SECONDS = 0.25
RENEW_SECONDS = 1.0

_database_threads = ThreadPoolExecutor(4, thread_name_prefix="ledger")
_turns: WeakValueDictionary[tuple[int, bool], asyncio.Lock] = WeakValueDictionary()


def start(*, job_id: int) -> None:
    """Only a job that can go on reaches the loop.

    So a crowd of waiting jobs stays among the wake-ups, where it holds no lease and delays no answer.
    """
    leased_until = time.monotonic() + LEASE.total_seconds()
    if (ledger := RemoteJob.claim(job_id)) and (step := ledger.begin()):
        hand_over(ledger, step, leased_until)


def hand_over(ledger: RemoteJob, step: Grant, leased_until: float) -> None:
    asyncio.run_coroutine_threadsafe(work(ledger, step, leased_until), _loop())


async def work(ledger: RemoteJob, step: Grant, leased_until: float) -> None:
    try:
        try:
            await _call_until_stopped(ledger, step, leased_until)
        finally:
            await _for_team(ledger, ledger.share.release)
    except Exception:
        logger.exception("Job %s stopped, and will go on when its lease ends", ledger.job.pk)


async def _call_until_stopped(ledger: RemoteJob, step: Grant | None, leased_until: float) -> None:
    async with outbound.client() as post:
        try:
            asker = ledger.errand.asker(ledger.provider, connect(ledger.provider, post))
        except SetupError as refusal:
            await _for_team(ledger, partial(ledger.let_go, ProviderUnavailable(refusal)))
            return
        calls, asker.leased_until = Calls(asker), leased_until
        try:
            while step:
                asker.renew(leased_until)
                calls.slots = step.slots
                calls.ready.extend(step.questions)
                calls.launch()
                if not step.is_busy:
                    await calls.wait()
                has_stopped, in_use = asker.has_stopped, calls.slots_in_use
                await _store(ledger, calls)
                leased_until = time.monotonic() + LEASE.total_seconds()
                step = await _step(ledger, calls, slots_in_use=in_use, is_winding_down=has_stopped)
                if step and has_stopped and not in_use and not step.is_busy:
                    await _for_team(ledger, partial(ledger.let_go, asker.trouble))
                    return
        finally:
            await calls.cancel()
            await _store(ledger, calls)


async def _store(ledger: RemoteJob, calls: "Calls") -> None:
    answers, calls.answers = calls.answers, []
    spent, calls.asker.spent = calls.asker.spent, []
    if answers or spent:
        calls.stored += await _for_team(ledger, partial(ledger.store, answers, spent), is_urgent=True)


async def _step(
    ledger: RemoteJob, calls: "Calls", *, slots_in_use: int, is_winding_down: bool
) -> Grant | None:
    """A step may wait long for its turn or for the team's lock. What is answered meanwhile does not."""
    stored, calls.stored = calls.stored, []
    step = partial(ledger.step, stored, slots_in_use=slots_in_use, is_winding_down=is_winding_down)
    stepping = asyncio.create_task(_for_team(ledger, step))
    while True:
        await asyncio.wait([stepping], timeout=COMMIT_SECONDS)
        if stepping.done():
            return stepping.result()
        await _store(ledger, calls)


class Calls:
    """Keeps as many calls in flight as there are slots."""

    def __init__(self, asker: RetryingClient) -> None:
        self.asker = asker
        self.slots = 0
        self.ready: deque[PendingCall] = deque()
        self.answers: list[tuple[PendingCall, CallResult]] = []
        self.stored: list[SavedCall] = []  # answers that have yet to become results
        self._flying: set[asyncio.Task[None]] = set()
        self._one_ended = asyncio.Event()

    @property
    def slots_in_use(self) -> int:
        """The most that can be in flight before `slots` is next set."""
        may_launch = 0 if self.asker.has_stopped else len(self.ready)
        return max(len(self._flying), min(self.slots, len(self._flying) + may_launch))

    def launch(self) -> None:
        while self.ready and len(self._flying) < self.slots and not self.asker.has_stopped:
            task = asyncio.create_task(self._ask(self.ready.popleft()))
            self._flying.add(task)
            task.add_done_callback(self._ended)

    async def wait(self) -> None:
        """Until questions run low or stop, the answers are worth a commit, or the lease needs renewing."""
        loop = asyncio.get_running_loop()
        started = loop.time()
        with suppress(TimeoutError):
            async with asyncio.timeout(RENEW_SECONDS) as limit:
                while not self._needs_a_step():
                    if self.answers or self.stored:
                        limit.reschedule(started + COMMIT_SECONDS)
                    self._one_ended.clear()
                    await self._one_ended.wait()

    async def cancel(self) -> None:
        self.slots = 0
        for task in self._flying:
            task.cancel()
        await asyncio.gather(*self._flying, return_exceptions=True)

    def _needs_a_step(self) -> bool:
        if self.asker.has_stopped and not self._flying:
            return True
        return bool(self.answers or self.stored) and not (self.ready and self._flying)

    async def _ask(self, question: PendingCall) -> None:
        with suppress(ProviderUnavailable, LeaseExpired):
            answer = await self.asker.ask(question.values)
            self.answers.append((question, answer))

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._flying.discard(task)
        self._one_ended.set()
        self.launch()


async def _for_team(ledger: RemoteJob, function: Callable[[], T], *, is_urgent: bool = False) -> T:
    """One step of a team's at a time, so that a team that waits on a lock cannot take up every thread.

    Storing answers has a line of its own, because until then a crash would have them paid for twice.
    """
    async with _turns.setdefault((ledger.job.run.team_id, is_urgent), asyncio.Lock()):
        return await in_database(function)


async def in_database(function: Callable[[], T]) -> T:
    def call() -> T:
        close_old_connections()
        return function()

    return await asyncio.get_running_loop().run_in_executor(_database_threads, call)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="calls", daemon=True).start()
    return loop
