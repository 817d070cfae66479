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
from functools import cache
from typing import ParamSpec, TypeVar
from weakref import WeakValueDictionary

from django.db import close_old_connections

from autopop import outbound
from autopop.evaluators.remote import Refused
from autopop.runs import providers
from autopop.runs.asking import Answer, Asker, Unavailable
from autopop.runs.leases import LEASE
from autopop.runs.ledger import Ledger, Question

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

COMMIT_SECONDS = 0.25
RENEW_SECONDS = 1.0

_database_threads = ThreadPoolExecutor(4, thread_name_prefix="ledger")
_turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()


def start(*, job_id: int) -> None:
    asyncio.run_coroutine_threadsafe(work(job_id), _loop())


async def work(job_id: int) -> None:
    try:
        if ledger := await in_database(Ledger.claim, job_id):
            try:
                await _call_until_stopped(ledger)
            finally:
                await _for_team(ledger, ledger.share.release)
    except Exception:
        logger.exception("Job %s stopped, and will go on when its lease ends", job_id)


async def _call_until_stopped(ledger: Ledger) -> None:
    async with outbound.client() as post:
        try:
            calls = Calls(Asker(ledger.check, ledger.provider, providers.connect(ledger.provider, post)))
        except Refused as refusal:
            await _for_team(ledger, ledger.wait_for_provider, Unavailable(refusal))
            return
        try:
            while True:
                answers, calls.answers = calls.answers, []
                spent, calls.asker.spent = calls.asker.spent, []
                trouble, in_use = calls.asker.trouble, calls.slots_in_use
                leased_until = time.monotonic() + LEASE.total_seconds()
                step = await _for_team(
                    ledger,
                    ledger.step,
                    answers,
                    spent=spent,
                    slots_in_use=in_use,
                    is_winding_down=bool(trouble),
                )
                if step is None:
                    return
                if trouble and not in_use and not step.is_busy:
                    await _for_team(ledger, ledger.wait_for_provider, trouble)
                    return
                calls.slots, calls.leased_until = step.slots, leased_until
                calls.ready.extend(step.questions)
                calls.launch()
                if not step.is_busy:
                    await calls.wait()
        finally:
            await calls.cancel()


class Calls:
    """Keeps as many calls in flight as there are slots."""

    def __init__(self, asker: Asker) -> None:
        self.asker = asker
        self.slots = 0
        self.leased_until = 0.0
        self.ready: deque[Question] = deque()
        self.answers: list[tuple[Question, Answer]] = []
        self._flying: set[asyncio.Task[None]] = set()
        self._one_ended = asyncio.Event()

    @property
    def slots_in_use(self) -> int:
        """The most that can be in flight before `slots` is next set."""
        may_launch = 0 if self.asker.trouble else len(self.ready)
        return max(len(self._flying), min(self.slots, len(self._flying) + may_launch))

    def launch(self) -> None:
        if time.monotonic() > self.leased_until:
            return  # This worker was held up, and another may be paying for the same questions.
        while self.ready and len(self._flying) < self.slots and not self.asker.trouble:
            task = asyncio.create_task(self._ask(self.ready.popleft()))
            self._flying.add(task)
            task.add_done_callback(self._ended)

    async def wait(self) -> None:
        """Until a batch of answers is worth a commit, the questions run low, or the lease needs renewing."""
        loop = asyncio.get_running_loop()
        started = loop.time()
        with suppress(TimeoutError):
            async with asyncio.timeout(RENEW_SECONDS) as limit:
                while not (self.answers and (not self.ready or not self._flying)):
                    if self.answers:
                        limit.reschedule(started + COMMIT_SECONDS)
                    self._one_ended.clear()
                    await self._one_ended.wait()

    async def cancel(self) -> None:
        self.slots = 0
        for task in self._flying:
            task.cancel()
        await asyncio.gather(*self._flying, return_exceptions=True)

    async def _ask(self, question: Question) -> None:
        with suppress(Unavailable):
            answer = await self.asker.ask(question.values)
            self.answers.append((question, answer))

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._flying.discard(task)
        self._one_ended.set()
        self.launch()


async def _for_team(ledger: Ledger, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """One step of a team's at a time, so that a team that waits on a lock takes up only one thread."""
    async with _turns.setdefault(ledger.job.run.team_id, asyncio.Lock()):
        return await in_database(function, *args, **kwargs)


async def in_database(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    def call() -> T:
        close_old_connections()
        return function(*args, **kwargs)

    return await asyncio.get_running_loop().run_in_executor(_database_threads, call)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="calls", daemon=True).start()
    return loop
