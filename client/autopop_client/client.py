"""`Client`, through which a program sends conversations, reads rows and runs experiments."""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict

from autopop_client import batches, ci
from autopop_client.connection import Connection, encode, is_web_address, path_of
from autopop_client.errors import AutopopError, is_explained
from autopop_client.experiment import Experiment
from autopop_client.runs import STALL_SECONDS, Run
from autopop_client.sender import Sender
from autopop_client.tasks import Task, TaskCaller

__tracebackhide__ = is_explained


class Row(TypedDict):
    id: int
    cells: dict[str, Any]
    key: str | None
    session_id: str | None
    turn: int | None
    rule: str | None
    origin: str
    edited: bool
    occurred_at: str
    stands_for: int | None
    scores: dict[str, dict[str, Any]]


class Client:
    """A connection to one team in autopop. Threads can share it.

    `url` and `key` default to AUTOPOP_URL and AUTOPOP_KEY. `timeout` is the seconds to wait for one answer,
    and `retry_seconds` is how long a request is tried again after transient errors. `max_queue_bytes`
    bounds the conversations that are waiting to be sent.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 60,
        retry_seconds: float = 60,
        max_queue_bytes: int = 64 * 2**20,
    ) -> None:
        url = (url or os.environ.get("AUTOPOP_URL", "")).strip().rstrip("/").removesuffix("/api/v1")
        key = (key or os.environ.get("AUTOPOP_KEY", "")).strip()
        if not is_web_address(url):
            raise AutopopError("Set AUTOPOP_URL to autopop's address, such as http://127.0.0.1:8000.")
        if not (key and key.isascii() and key.isprintable()):
            raise AutopopError("Set AUTOPOP_KEY to an API key. `autopop create_key TEAM` makes one.")
        self._connection = Connection(url, key, timeout=timeout, retry_seconds=retry_seconds)
        self._max_queue_bytes = max_queue_bytes
        self._senders: dict[int, Sender] = {}

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def request(
        self, method: str, path: str, *, json: Any = None, params: Mapping[str, Any] | None = None
    ) -> Any:
        """Calls any path under /api/v1, and returns the decoded answer."""
        content = None if json is None else encode(json)
        return self._connection.request(method.upper(), path, params=params, content=content)

    def send(
        self,
        source: str,
        session_id: str,
        messages: Sequence[Any] | None = None,
        *,
        user: str | None = None,
        tags: Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        feedback: Sequence[Mapping[str, Any]] | None = None,
        started_at: datetime | None = None,
        ended: bool | None = None,
    ) -> None:
        """Queues a conversation's transcript so far. It never waits or raises, and logs what it drops."""
        parts = {
            "messages": messages,
            "user": user,
            "tags": tags,
            "metadata": metadata,
            "feedback": feedback,
            "started_at": started_at,
            "ended": ended,
        }
        given = {name: value for name, value in parts.items() if value is not None}
        self._sender().add(source, {"id": session_id, **given})

    def flush(self, timeout: float = 30) -> bool:
        """Waits for the conversations queued so far. True if all since the last flush were stored."""
        return self._sender().flush(timeout)

    def close(self, timeout: float = 30) -> bool:
        """Flushes, then drops what is left and takes no more conversations."""
        is_stored = self._sender().close(timeout)
        self._connection.close()
        return is_stored

    @property
    def dropped(self) -> int:
        """How many of this process's calls to `send` were given up."""
        return self._sender().dropped

    def rows(self, dataset: str, *, snapshot: str | None = None, **search: Any) -> Iterator[Row]:
        """Yields the rows, the oldest first. A search is as in the API: `q="refund", outcome="failed"`."""
        return self._connection.items(path_of("datasets", dataset, "rows"), {"snapshot": snapshot, **search})

    def add_rows(
        self,
        dataset: str,
        rows: Iterable[Mapping[str, Any]],
        *,
        key: str | Callable[[Mapping[str, Any]], str] | None = None,
    ) -> list[int]:
        """Appends rows, each given as its cells, and returns their ids.

        `key` is a column, or a function of the cells. A row whose key the dataset has seen is left out. With
        no key, a batch whose answer is lost is not sent again, since it may have been stored.
        """

        def as_json(cells: Mapping[str, Any]) -> bytes:
            if key is None:
                return encode({"cells": cells})
            if (value := cells.get(key) if isinstance(key, str) else key(cells)) in (None, ""):
                raise ValueError("It has no key")
            return encode({"cells": cells, "key": value})

        ids: list[int] = []
        path = path_of("datasets", dataset, "rows")
        encoded = []
        for index, cells in enumerate(rows):
            try:
                encoded.append(as_json(cells))
            except (TypeError, ValueError, AttributeError) as error:
                raise AutopopError(f"No rows were added, because of row {index}: {error}.") from error
        for batch in batches.cut(encoded):
            content = batches.body("rows", batch)
            try:
                ids += self._connection.request("POST", path, content=content, repeatable=bool(key))["ids"]
            except AutopopError as error:
                if ids:
                    error.args = (f"After the first {len(ids):,} rows were added: {error}",)
                raise
        return ids

    def create_snapshot(self, dataset: str, name: str) -> None:
        """Names the dataset as it now stands."""
        self.request("POST", path_of("datasets", dataset, "snapshots"), json={"name": name})

    def get_run(self, run_id: int) -> Run:
        return Run(self._connection, self.request("GET", path_of("runs", run_id)))

    def evaluate(
        self,
        dataset: str,
        *,
        config: str,
        task: Task,
        snapshot: str | None = None,
        trials: int = 1,
        name: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        concurrency: int = 1,
        progress: bool | None = None,
        stall_seconds: float = STALL_SECONDS,
    ) -> Run:
        """Answers each row with `task(cells)`, a plain or async function, and returns once that is scored.

        By default the progress bar shows only on a terminal. Raises Stalled if all is answered, and then
        nothing is scored for `stall_seconds`.
        """
        options = snapshot, trials, name, metadata, concurrency, progress, stall_seconds
        return self._experiment(dataset, config, task, None, *options).run()

    async def aevaluate(
        self,
        dataset: str,
        *,
        config: str,
        task: Task,
        snapshot: str | None = None,
        trials: int = 1,
        name: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        concurrency: int = 1,
        progress: bool | None = None,
        stall_seconds: float = STALL_SECONDS,
    ) -> Run:
        """Like `evaluate`, but the caller's event loop goes on running, and an async task runs on it."""
        options = snapshot, trials, name, metadata, concurrency, progress, stall_seconds
        experiment = self._experiment(dataset, config, task, asyncio.get_running_loop(), *options)
        try:
            return await asyncio.to_thread(experiment.run)
        finally:
            experiment.stop()

    def _experiment(
        self,
        dataset: str,
        config: str,
        task: Task,
        loop: asyncio.AbstractEventLoop | None,
        snapshot: str | None,
        trials: int,
        name: str | None,
        metadata: Mapping[str, Any] | None,
        concurrency: int,
        progress: bool | None,
        stall_seconds: float,
    ) -> Experiment:
        if not callable(task):
            raise TypeError("`task` must be a function that takes a row's cells.")
        if concurrency < 1:
            raise ValueError("`concurrency` must be at least 1.")
        metadata = {**ci.metadata(), **(metadata or {})}
        body = {"type": "full", "answers": "client", "trials": trials, "metadata": metadata}
        body |= {
            key: value for key, value in {"snapshot": snapshot, "name": name}.items() if value is not None
        }
        return Experiment(
            self._connection,
            TaskCaller(task, loop),
            path=path_of("datasets", dataset, "configs", config, "runs"),
            body=body,
            concurrency=concurrency,
            progress=progress,
            stall_seconds=stall_seconds,
        )

    def _sender(self) -> Sender:
        if (pid := os.getpid()) not in self._senders:
            self._senders.setdefault(pid, Sender(self._connection, max_bytes=self._max_queue_bytes))
        return self._senders[pid]
