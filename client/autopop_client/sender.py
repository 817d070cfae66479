"""Sends conversations from a background thread, which runs only while some are waiting.

The server compares each transcript with what it has, so a batch that is sent twice adds no message twice.
"""

import json
import logging
import threading
import time
from collections.abc import Sequence
from multiprocessing import util
from typing import Any

from autopop_client import batches
from autopop_client.connection import Connection, encode, path_of
from autopop_client.errors import ApiError, AutopopError

logger = logging.getLogger("autopop_client")

BATCH_SESSIONS = 100
GATHER_SECONDS = 0.2
EXIT_SECONDS = 5
QUIET_SECONDS = 10  # between repeats of a warning that could otherwise flood the log


class Sender:
    """The queue of one process. A forked child gets another, so it never sends its parent's conversations."""

    def __init__(self, connection: Connection, *, max_bytes: int) -> None:
        self._connection = connection
        self._max_bytes = max_bytes
        self._changed = threading.Condition()
        self._waiting: dict[str, list[bytes]] = {}  # by source
        self._count = self._bytes = 0  # of all that is waiting or on its way
        self._added = self._finished = 0  # The first `_finished` that were added are stored or dropped.
        self._is_working = self._is_closed = False
        self._hurry = threading.Event()
        self._warned_at: dict[str, float] = {}
        self.dropped = self._dropped_at_last_flush = 0
        self._overflow = 0  # dropped from a full queue, and not yet in a logged total

    def add(self, source: str, session: dict[str, Any]) -> None:
        try:
            # Encoding it now means that the caller can go on to change its list of messages.
            self._add(source, encode(session))
        except Exception as error:
            self._drop(1, f"Session {session['id']!r} was dropped: {error}")

    def flush(self, timeout: float) -> bool:
        with self._changed:
            goal = self._added
            self._hurry.set()
            is_done = self._changed.wait_for(lambda: self._finished >= goal, timeout)
            is_whole = self.dropped == self._dropped_at_last_flush
            self._dropped_at_last_flush = self.dropped
        return is_done and is_whole

    def close(self, timeout: float) -> bool:
        is_stored = self.flush(timeout)
        with self._changed:
            if self._count and not self._is_closed:
                self._drop(self._count, f"Gave up on {self._count:,} unsent conversations after {timeout} s.")
            self._log_overflow()
            self._is_closed = True
            self._waiting.clear()
            self._finished = self._added
        return is_stored

    def _add(self, source: str, session: bytes) -> None:
        with self._changed:
            if self._is_closed or util.is_exiting():
                raise AutopopError("The client is closed, or the program is ending.")
            if self._count and self._bytes + len(session) > self._max_bytes:
                self.dropped += 1
                self._overflow += 1
                self._warn("full", "The queue is full, so new conversations are being dropped.")
                return
            if not self._is_working:
                self._start()
            self._waiting.setdefault(source, []).append(session)
            self._added += 1
            self._count += 1
            self._bytes += len(session)
            if self._count >= BATCH_SESSIONS or self._bytes >= batches.MAX_BYTES:
                self._hurry.set()

    def _start(self) -> None:
        # Unlike atexit, this also runs when a child of multiprocessing ends.
        at_exit = util.Finalize(None, self.close, args=(EXIT_SECONDS,), exitpriority=0)
        threading.Thread(target=self._work, args=[at_exit], name="autopop-sender", daemon=True).start()
        self._is_working = True

    def _work(self, at_exit: "util.Finalize[Any]") -> None:
        while True:
            self._hurry.wait(GATHER_SECONDS)
            with self._changed:
                taken, self._waiting, added = self._waiting, {}, self._added
                self._hurry.clear()
                if not taken:
                    self._is_working = False
                    at_exit.cancel()
                    return
            for source, sessions in taken.items():
                for batch in batches.cut(sessions, most=BATCH_SESSIONS):
                    self._deliver(source, batch)
            with self._changed:
                self._log_overflow()
                self._finished = max(self._finished, added)
                self._changed.notify_all()

    def _deliver(self, source: str, batch: Sequence[bytes]) -> None:
        left = len(batch)

        def post(part: Sequence[bytes]) -> None:
            nonlocal left
            self._post(source, part)
            left -= len(part)

        def on_refusal(session: bytes, error: ApiError) -> None:
            nonlocal left
            self._drop(1, f"Session {json.loads(session)['id']!r} was refused: {error}")
            left -= 1

        if self._is_closed:
            return
        try:
            batches.post_in_halves(batch, post, on_refusal)
        except Exception as error:
            if not self._is_closed:
                self._drop(left, f"Dropped {left:,} of the conversations for {source!r}: {error}")
        with self._changed:
            self._count -= len(batch)
            self._bytes -= sum(map(len, batch))

    def _post(self, source: str, batch: Sequence[bytes]) -> None:
        def post(path: str, content: bytes) -> None:
            self._connection.request(
                "POST", path, content=content, repeatable=True, keep_trying=self._keep_trying
            )

        request = path_of("sources", source, "sessions"), batches.body("sessions", batch)
        try:
            post(*request)
        except ApiError as error:
            if (error.status, "source") not in [(404, field) for field, _ in error.problems]:
                raise
            try:
                post("/sources", encode({"name": source}))
            except ApiError as refusal:
                if refusal.status != 409:  # which means that another process has just made it
                    raise AutopopError(f"The source could not be made. {refusal}") from None
            post(*request)

    def _keep_trying(self, failure: AutopopError) -> bool:
        if not self._is_closed:
            self._warn("outage", f"Conversations are waiting, and will be sent again. {failure}")
        return not self._is_closed

    def _drop(self, count: int, message: str) -> None:
        with self._changed:
            self.dropped += count
        logger.error("%s", message)

    def _log_overflow(self) -> None:
        if self._overflow:
            logger.error("%d conversations were dropped, because the queue was full.", self._overflow)
            self._overflow = 0

    def _warn(self, kind: str, message: str) -> None:
        now = time.monotonic()
        if kind not in self._warned_at or now - self._warned_at[kind] > QUIET_SECONDS:
            self._warned_at[kind] = now
            logger.warning("%s (%d waiting, %d dropped so far)", message, self._count, self.dropped)
