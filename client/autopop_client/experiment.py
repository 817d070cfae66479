"""Makes a run, answers its rows with a task, and waits for its scores."""

import asyncio
import contextvars
import json
import logging
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from tqdm import tqdm

from autopop_client import batches
from autopop_client.connection import Connection, encode, path_of
from autopop_client.errors import ApiError, AutopopError, is_explained
from autopop_client.runs import Run
from autopop_client.tasks import TaskCaller, error_answer

__tracebackhide__ = is_explained

logger = logging.getLogger("autopop_client")

POST_SECONDS = 1  # Answers that come sooner than this after the last post wait for the next.


class Experiment:
    def __init__(
        self,
        connection: Connection,
        caller: TaskCaller,
        *,
        path: str,
        body: Mapping[str, Any],
        concurrency: int,
        progress: bool | None,
        stall_seconds: float,
    ) -> None:
        self._connection, self._caller = connection, caller
        self._path, self._body = path, body
        self._concurrency, self._progress, self._stall_seconds = concurrency, progress, stall_seconds
        self._stopped = threading.Event()
        self._outcomes: SimpleQueue[BaseException | None] = SimpleQueue()  # of the threads that call the task
        self._reading, self._collecting = threading.Lock(), threading.Lock()
        self._unposted: list[bytes] = []
        self._unposted_bytes = self._errors = 0
        self._posted_at = time.monotonic()

    def run(self) -> Run:
        self._run = run = Run(
            self._connection, self._connection.request("POST", self._path, content=encode(self._body))
        )
        try:
            self._answer_all()
        except BaseException as error:
            self.stop()
            with suppress(AutopopError):
                if isinstance(error, ApiError) and not run.refresh().is_active:
                    return run  # Someone has cancelled it, which the gate will say.
            self._cancel()
            raise
        try:
            run.wait(stall_seconds=self._stall_seconds, progress=self._progress, stop=self._stopped)
        except AutopopError:
            raise  # The answers are stored, so the run can still finish.
        except BaseException:
            self._cancel()
            raise
        if run.is_active:
            self._cancel()
        return run

    def stop(self) -> None:
        self._stopped.set()
        self._caller.cancel()
        self._outcomes.put(None)

    def _cancel(self) -> None:
        try:
            self._run.cancel()
        except AutopopError as error:
            logger.warning("Run %s could not be cancelled: %s", self._run.id, error)

    def _answer_all(self) -> None:
        self._items = self._connection.items(path_of("runs", self._run.id, "tasks"))
        total = self._run.data["row_count"] * self._body["trials"]
        disable = None if self._progress is None else not self._progress
        with tqdm(total=total, desc="Answering", unit=" answers", disable=disable) as self._bar:
            # The caller's own thread suits debuggers, and tasks that use SQLite or a test's transaction.
            if self._concurrency == 1 and not (self._caller.loop or _is_in_event_loop()):
                self._work()
            else:
                self._work_in_threads(min(self._concurrency, total))
        self._post(self._unposted)

    def _work_in_threads(self, count: int) -> None:
        """The threads are daemons, so that a task which hangs does not outlive Ctrl-C."""

        def work() -> None:
            try:
                self._work()
            except BaseException as error:
                self._outcomes.put(error)
            else:
                self._outcomes.put(None)

        for _ in range(count):
            threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True).start()
        for _ in range(count):
            if (error := self._outcomes.get()) is not None:
                raise error
            if self._stopped.is_set():
                return

    def _work(self) -> None:
        while not self._stopped.is_set():
            with self._reading:
                item = next(self._items, None)
            if item is None:
                return
            answer, is_error = self._caller.answer(item)
            if not self._stopped.is_set():
                self._post(self._collect(answer, is_error))

    def _collect(self, answer: bytes, is_error: bool) -> list[bytes]:
        """Returns the answers that are now due to be posted."""
        with self._collecting:
            self._unposted.append(answer)
            self._unposted_bytes += len(answer)
            if is_error:
                self._errors += 1
                self._bar.set_postfix(errors=self._errors, refresh=False)
            self._bar.update()
            is_full = len(self._unposted) >= batches.MAX_ITEMS or self._unposted_bytes >= batches.MAX_BYTES
            if not is_full and time.monotonic() - self._posted_at < POST_SECONDS:
                return []
            due, self._unposted, self._unposted_bytes = self._unposted, [], 0
            self._posted_at = time.monotonic()
            return due

    def _post(self, answers: Sequence[bytes]) -> None:
        def post(batch: Sequence[bytes]) -> None:
            path, content = path_of("runs", self._run.id, "answers"), batches.body("answers", batch)
            self._connection.request("POST", path, content=content, repeatable=True)

        def on_refusal(answer: bytes, error: ApiError) -> None:
            post([error_answer(json.loads(answer), f"The task's answer was refused: {error}")])

        for batch in batches.cut(answers):
            batches.post_in_halves(batch, post, on_refusal)


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
