"""A django-q2 broker that reads the `Wakeup` table, and waits on LISTEN instead of polling."""

import logging
import pydoc
import uuid
from multiprocessing.connection import Pipe, wait
from time import monotonic, sleep
from typing import Any

from django.db import Error as DjangoDatabaseError
from django.db import connection
from django.utils import timezone
from django_q.brokers import Broker
from django_q.conf import Conf
from django_q.exceptions import TimeoutException
from django_q.signing import SignedPackage
from psycopg import Error as DriverError

from autopop.db import queue
from autopop.server import database
from autopop.server.turns import Turns

logger = logging.getLogger(__name__)

# The cluster checks whether it should stop only between two waits.
MAX_WAIT_SECONDS = 0.5

_MAY_START = """
cluster = %(cluster)s AND team <> ALL(%(full_teams)s::bigint[])
AND (NOT is_background OR (%(has_background_room)s AND team <> ALL(%(full_background_teams)s::bigint[])))
"""
_POP_DUE = f"""
DELETE FROM autopop_wakeup WHERE id = (
    SELECT id FROM autopop_wakeup WHERE {_MAY_START} AND due_at <= statement_timestamp()
    ORDER BY is_background AND team = ANY(%(recent_background_teams)s::bigint[]),
        array_position(%(teams_by_use)s::bigint[], team) NULLS FIRST, due_at
    LIMIT 1 FOR UPDATE SKIP LOCKED
) RETURNING task, target, team, is_background
"""
_SECONDS_TO_NEXT = f"""
SELECT extract(epoch FROM min(due_at) - clock_timestamp())::float FROM autopop_wakeup WHERE {_MAY_START}
"""


class WakeupBroker(Broker):  # type: ignore[misc]
    """It takes a wake-up only when a worker is free, so that no task waits behind an earlier choice.

    django-q2 forks one process that calls `dequeue`, and another that calls `acknowledge` when a task ends.
    A pipe carries the ids of ended tasks from the second to the first.
    """

    _listening_connection: object = None

    def __init__(self, list_key: str | None = None) -> None:
        super().__init__(list_key)
        self._turns = Turns(workers=Conf.WORKERS)
        self._ended, self._report_ended = Pipe(duplex=False)

    def enqueue(self, task: str) -> None:
        """Only django-q2's scheduler calls this. Our own code calls `queue.wake`."""
        package = SignedPackage.loads(task)
        queue.wake(queue.Task(package["func"], self.list_key), *package["args"])

    def acknowledge(self, task_id: str) -> None:
        self._report_ended.send(task_id)

    def forget_running(self) -> None:
        """Call this when a process has died, since the end of its task will never be reported."""
        self._report_ended.send(None)

    def dequeue(self) -> list[tuple[str, str]]:
        while self._ended.poll():
            self._turns.end(self._ended.recv(), now=monotonic())
        try:
            self._listen()
            if not self._turns.has_free_worker:
                self._wait(MAX_WAIT_SECONDS)
                return []
            choice = {"cluster": self.list_key, **self._turns.choice(now=monotonic())._asdict()}
            with connection.cursor() as cursor:
                cursor.execute(_POP_DUE, choice)
                if wakeup := cursor.fetchone():
                    self._was_notified()  # This discards notifications, which would otherwise pile up.
                    path, target, team, is_background = wakeup
                    task_id = uuid.uuid4().hex
                    self._turns.start(task_id, team=team, is_background=is_background, now=monotonic())
                    return [(task_id, _package(task_id, path, target))]
                cursor.execute(_SECONDS_TO_NEXT, choice)
                (seconds,) = cursor.fetchone()
            self._wait(MAX_WAIT_SECONDS if seconds is None else max(seconds, 0.002))
        except (DjangoDatabaseError, DriverError) as error:
            if self._listening_connection:
                logger.warning("Waiting for the database: %s", error)
            self._listening_connection = None
            connection.close()
            sleep(MAX_WAIT_SECONDS)
        return []

    def _listen(self) -> None:
        database.connect_directly()
        connection.ensure_connection()
        if self._listening_connection is not connection.connection:
            with connection.cursor() as cursor:
                cursor.execute(f"SET synchronous_commit = off; LISTEN {queue.channel(self.list_key)}")
            self._listening_connection = connection.connection
            # Tasks may have failed while the database was away.
            queue.wake(queue.SWEEP)

    def _wait(self, seconds: float) -> None:
        """Wait for a wake-up, or for a task to end."""
        if not self._was_notified():
            wait([connection.connection.fileno(), self._ended], timeout=min(seconds, MAX_WAIT_SECONDS))
            self._was_notified()

    def _was_notified(self) -> bool:
        return bool(list(connection.connection.notifies(timeout=0)))


def _package(task_id: str, path: str, target: int) -> str:
    task: dict[str, object] = {
        "func": "autopop.server.broker.run_task",
        "args": (path, target) if target else (path,),
        "kwargs": {},
        "started": timezone.now(),
        "ack_failure": True,  # Otherwise a task that failed would count as running for good.
    }
    package: str = SignedPackage.dumps({"id": task_id, "name": task_id, **task})
    return package


def run_task(path: str, *ids: int) -> None:
    """Calls a task. django-q2 would log and store an error's message, which can quote a conversation."""
    task: Any = pydoc.locate(path)
    try:
        task(*ids)
    except (Exception, TimeoutException) as error:
        name = f"{path}({', '.join(map(str, ids))})"
        logger.exception("The task %s failed", name)
        # A timeout keeps its type, so that django-q2 replaces the worker.
        error_type = TimeoutException if isinstance(error, TimeoutException) else RuntimeError
        raise error_type(f"{name} raised {type(error).__name__}") from None
