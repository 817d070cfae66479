"""Decides when a request may be worked on, so that no team takes all of a process's memory or time.

Each process keeps its own counts, in memory, so none of this costs a query.
"""

import asyncio
import bisect
import logging
import math
import time
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from autopop import limits
from autopop.errors import Throttled, Unavailable
from autopop.server import tuning

logger = logging.getLogger(__name__)

# Requests up to this size never wait for memory. The number of threads bounds what they take together.
SMALL_BYTES = limits.MIB
WAIT_SECONDS = 10
MAX_WAITING = 100
BUSY = "The server is busy with other large requests. Send this again in a few seconds."
UNPACKED_SIZE = "autopop.unpacked_size"  # The web server adds this to the environ of a gzipped request.


def body_size(environ: Mapping[str, Any]) -> int:
    """The bytes that reading the request's body takes, once it is decompressed."""
    size: int = max(int(environ.get("CONTENT_LENGTH") or 0), environ.get(UNPACKED_SIZE, 0))
    return min(size, limits.MAX_REQUEST_BYTES)


class Shares:
    """Gives each sender a semaphore of its own, which lasts for as long as it is in use."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._in_use: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    def of(self, sender: Hashable) -> asyncio.Semaphore:
        return self._in_use.setdefault(sender, asyncio.Semaphore(self._size))


@dataclass(eq=False)
class _Claim:
    size: int
    sender: Hashable
    rank: int  # The sender's bytes that were running or waiting when this came.
    is_granted: asyncio.Future[bool] = field(default_factory=asyncio.Future)


class MemoryBudget:
    """Bounds the bytes of the large requests that are worked on at once. The rest wait in line.

    Senders take turns. With room for 48 MiB, if A sends three requests of 30 MiB and B then sends one of
    10 MiB, B's runs at once, beside A's first. A request that is over the budget by itself runs alone.
    """

    def __init__(self, *, threads: int) -> None:
        self._max_running = max(1, threads // 2)  # This leaves threads for small requests.
        self._running: list[_Claim] = []
        self._waiting: list[_Claim] = []
        self._cleanup: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def reserve(self, size: int, *, sender: Hashable) -> AsyncIterator[None]:
        """Waits for room, or raises Unavailable."""
        if size <= SMALL_BYTES:
            yield
            return
        earlier = sum(each.size for each in self._running + self._waiting if each.sender == sender)
        claim = _Claim(size, sender, rank=earlier)
        bisect.insort(self._waiting, claim, key=lambda each: each.rank)
        try:
            self._grant()
            await asyncio.wait([claim.is_granted], timeout=WAIT_SECONDS)
            if claim not in self._running:
                logger.warning("Refused a request of %s bytes: AUTOPOP_MAX_BYTES_IN_FLIGHT is in use.", size)
                raise Unavailable(BUSY)
            yield
        finally:
            with suppress(ValueError):
                (self._running if claim in self._running else self._waiting).remove(claim)
            self._grant()
            self.release_memory_soon()

    def release_memory_soon(self) -> None:
        """Hands freed memory back to the system, once large work has paused for a second."""
        if self._cleanup:
            self._cleanup.cancel()
        self._cleanup = asyncio.get_running_loop().call_later(1, tuning.release_memory)

    def _grant(self) -> None:
        while self._waiting and self._has_room_for(self._waiting[0]):
            self._running.append(claim := self._waiting.pop(0))
            claim.is_granted.set_result(True)
        if len(self._waiting) > MAX_WAITING:
            self._waiting.pop().is_granted.set_result(False)

    def _has_room_for(self, claim: _Claim) -> bool:
        total = claim.size + sum(each.size for each in self._running)
        fits = total <= limits.MAX_BYTES_IN_FLIGHT and len(self._running) < self._max_running
        return fits or not self._running


# For each team, the time at which all that it has sent would have been sent at the allowed rate.
_paid_until: dict[int, float] = {}


def count_ingest(team_id: int, size: int) -> None:
    """Counts a request's bytes, or raises Throttled if the team is over a minute ahead of its rate."""
    now = time.monotonic()
    paid_until = max(now, _paid_until.get(team_id, now))
    if (excess := paid_until - now - 60) > 0:
        raise Throttled(
            f"This team is sending over {limits.MAX_TEAM_INGEST_BYTES:,} bytes a minute. Send this again "
            "after a pause. The limit is the setting AUTOPOP_MAX_TEAM_INGEST_BYTES.",
            retry_seconds=math.ceil(excess),
        )
    _paid_until[team_id] = paid_until + 60 * size / limits.MAX_TEAM_INGEST_BYTES
