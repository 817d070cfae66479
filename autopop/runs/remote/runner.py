"""Runs the jobs that call outside services.

A call to a judge travels like this:

1. The task `run_calls` calls `start`, which claims the job as a `RemoteJob` (remote_job.py).
2. The job reads a batch of rows, and its `CallStrategy` (strategies.py) picks each row's inputs. If a verdict
   is already stored for the same inputs, the job reuses it. The other rows become pending calls.
3. The `ConcurrencyLimiter` (limiter.py) grants slots and a part of the day's budget. A job that gets none
   is deferred, and is woken later.
4. A `JobRunner` keeps the slots busy. Each call goes through the `RetryingClient` (retrying_client.py), the
   evaluator's `ask` method and the outbound guard (outbound/).
5. A few times a second, the runner saves the finished calls as `Call` records. Then `RemoteJob.step` commits
   their results, renews the lease, and repeats steps 2 and 3. In the replay of a whole conversation, each
   answer leads to the row's next call, until the conversation ends.

If the provider is down, the client stops and the job waits with its rows unscored (outages.py). If the worker
is killed, another claims the job when its lease expires, and repeats only the calls that were not saved.

All the jobs of a slow worker share one event loop, so any number can wait on a slow service while the worker
stays free. After a job's first step, its database work runs in a few threads.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import cache, partial
from typing import TypeVar
from weakref import WeakValueDictionary

from django.db import close_old_connections

from autopop import outbound
from autopop.models import RunJob
from autopop.runs.remote.remote_job import Grant, PendingCall, RemoteJob
from autopop.runs.remote.retrying_client import CallResult, ClientStopped, RetryingClient
from autopop.runs.remote.strategies import SavedCall

logger = logging.getLogger(__name__)

T = TypeVar("T")

COMMIT_SECONDS = 0.25
RENEW_SECONDS = 1.0

_database_threads = ThreadPoolExecutor(4, thread_name_prefix="remote-job")
_team_locks: WeakValueDictionary[tuple[int, bool], asyncio.Lock] = WeakValueDictionary()


def start(*, job_id: int) -> None:
    """Claim the job, and hand it to the event loop unless it has to wait.

    The first step is taken here, so that jobs that only have to wait cannot slow the loop down.
    """
    lease_ends = time.monotonic() + RunJob.LEASE_TIME.total_seconds()
    if (job := RemoteJob.claim(job_id)) and (grant := job.begin()):
        hand_over(job, grant, lease_ends)


def hand_over(job: RemoteJob, grant: Grant, lease_ends: float) -> None:
    asyncio.run_coroutine_threadsafe(work(job, grant, lease_ends), _loop())


async def work(job: RemoteJob, grant: Grant, lease_ends: float) -> None:
    try:
        try:
            async with AsyncExitStack() as stack:
                clients = []
                for index, provider in enumerate(job.strategy.providers):
                    post = await stack.enter_async_context(outbound.client(allow_private=provider.is_builtin))
                    clients.append(job.strategy.make_client(index, post))
                    clients[index].extend_lease(lease_ends)
                await JobRunner(job, clients).run(grant)
        finally:
            await _in_team_queue(job, job.limiter.release)
    except Exception:
        logger.exception("Job %s stopped, and will go on when its lease ends", job.record.pk)


class JobRunner:
    """Keeps one call in flight for each slot that a job has, and takes the job's steps between answers."""

    def __init__(self, job: RemoteJob, clients: Sequence[RetryingClient]) -> None:
        self.job, self.clients = job, clients  # There is a client for each of the strategy's providers.
        self.slots = 0
        # A call passes through these four collections in order.
        self.queued: deque[PendingCall] = deque()
        self.in_flight: set[asyncio.Task[None]] = set()
        self.answered: list[tuple[PendingCall, CallResult]] = []
        self.saved: list[SavedCall] = []
        self._call_ended = asyncio.Event()

    @property
    def has_stopped(self) -> bool:
        return any(client.has_stopped for client in self.clients)

    async def run(self, grant: Grant | None) -> None:
        try:
            while grant:
                self.slots = grant.slots
                self.queued.extend(grant.calls)
                self._start_calls()
                if not grant.has_database_work:
                    await self.wait_for_answers()
                grant = await self._step()
        finally:
            self.slots = 0
            for task in self.in_flight:
                task.cancel()
            await asyncio.gather(*self.in_flight, return_exceptions=True)
            await self._save_calls()

    def _start_calls(self) -> None:
        while self.queued and len(self.in_flight) < self.slots and not self.has_stopped:
            task = asyncio.create_task(self._call(self.queued.popleft()))
            self.in_flight.add(task)
            task.add_done_callback(self._on_call_ended)

    async def _call(self, call: PendingCall) -> None:
        with suppress(ClientStopped):
            result = await self.clients[call.provider_index].ask(call.values)
            self.answered.append((call, result))

    def _on_call_ended(self, task: asyncio.Task[None]) -> None:
        self.in_flight.discard(task)
        self._call_ended.set()
        self._start_calls()

    async def wait_for_answers(self) -> None:
        """Wait until the queue is empty, there are answers to commit, or the lease needs renewing."""
        started = asyncio.get_running_loop().time()
        with suppress(TimeoutError):
            async with asyncio.timeout(RENEW_SECONDS) as timeout:
                while self.in_flight or not self.has_stopped:
                    if self.answered or self.saved:
                        if not (self.queued and self.in_flight):
                            return
                        timeout.reschedule(started + COMMIT_SECONDS)
                    self._call_ended.clear()
                    await self._call_ended.wait()

    async def _step(self) -> Grant | None:
        """Commit the answers so far, and get the next grant. Returns None when this worker is to stop."""
        is_stopping = self.has_stopped
        # Queued calls keep starting during the step, so their slots count as in use too.
        may_start = 0 if is_stopping else len(self.queued)
        in_use = max(len(self.in_flight), min(self.slots, len(self.in_flight) + may_start))
        await self._save_calls()
        saved, self.saved = self.saved, []
        lease_ends = time.monotonic() + RunJob.LEASE_TIME.total_seconds()
        step = partial(self.job.step, saved, slots_in_use=in_use, is_stopping=is_stopping)
        stepping = asyncio.create_task(_in_team_queue(self.job, step))
        await asyncio.wait([stepping], timeout=COMMIT_SECONDS)
        while not stepping.done():
            # The step can wait a long time for a lock. Answers that arrive meanwhile are saved anyway.
            await self._save_calls()
            await asyncio.wait([stepping], timeout=COMMIT_SECONDS)
        grant = stepping.result()
        if grant and is_stopping and not in_use and not grant.has_database_work:
            failures = [(client.provider, client.failure) for client in self.clients if client.failure]
            await _in_team_queue(self.job, partial(self.job.stop, failures))
            return None
        for client in self.clients:
            client.extend_lease(lease_ends)
        return grant

    async def _save_calls(self) -> None:
        answered, self.answered = self.answered, []
        billed = [(client.provider, client.billed) for client in self.clients if client.billed]
        for client in self.clients:
            client.billed = []
        if answered or billed:
            save = partial(self.job.save_calls, answered, billed)
            self.saved += await _in_team_queue(self.job, save, is_saving=True)


async def _in_team_queue(job: RemoteJob, function: Callable[[], T], *, is_saving: bool = False) -> T:
    """Run a team's database work one piece at a time, so that a blocked team cannot take every thread.

    Saving calls has a queue of its own, because a crash before they are saved means paying for them again.
    """
    async with _team_locks.setdefault((job.record.run.team_id, is_saving), asyncio.Lock()):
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
