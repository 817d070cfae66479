"""A django-q2 broker that reads the `Wakeup` table, and waits on LISTEN instead of polling."""

import logging
import pydoc
import time
import uuid
from typing import Any

from django.db import Error as DjangoDatabaseError
from django.db import connection
from django.utils import timezone
from django_q.brokers import Broker
from django_q.exceptions import TimeoutException
from django_q.signing import SignedPackage
from psycopg import Error as DriverError

from autopop.db import queue

logger = logging.getLogger(__name__)

# The cluster checks whether it should stop only between two waits.
MAX_WAIT_SECONDS = 0.5

_POP_DUE = """
DELETE FROM autopop_wakeup WHERE id = (
    SELECT id FROM autopop_wakeup WHERE cluster = %s AND due_at <= statement_timestamp()
    ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED
) RETURNING task, target
"""
_SECONDS_TO_NEXT = """
SELECT extract(epoch FROM min(due_at) - clock_timestamp())::float FROM autopop_wakeup WHERE cluster = %s
"""


class WakeupBroker(Broker):  # type: ignore[misc]
    _listening_connection: object = None

    def enqueue(self, task: str) -> None:
        """Only django-q2's scheduler calls this. Our own code calls `queue.wake`."""
        package = SignedPackage.loads(task)
        queue.wake(queue.Task(package["func"], self.list_key), *package["args"])

    def dequeue(self) -> list[tuple[None, str]]:
        try:
            self._listen()
            with connection.cursor() as cursor:
                cursor.execute(_POP_DUE, [self.list_key])
                if wakeup := cursor.fetchone():
                    self._wait(0)  # This discards notifications, which would otherwise pile up.
                    return [(None, _package(*wakeup))]
                cursor.execute(_SECONDS_TO_NEXT, [self.list_key])
                (seconds,) = cursor.fetchone()
            self._wait(MAX_WAIT_SECONDS if seconds is None else max(seconds, 0.002))
        except (DjangoDatabaseError, DriverError) as error:
            if self._listening_connection:
                logger.warning("Waiting for the database: %s", error)
            self._listening_connection = None
            connection.close()
            time.sleep(MAX_WAIT_SECONDS)
        return []

    def _listen(self) -> None:
        connection.ensure_connection()
        if self._listening_connection is not connection.connection:
            with connection.cursor() as cursor:
                cursor.execute(f"SET synchronous_commit = off; LISTEN {queue.channel(self.list_key)}")
            self._listening_connection = connection.connection
            # Tasks may have failed while the database was away.
            queue.wake(queue.SWEEP)

    def _wait(self, seconds: float) -> None:
        list(connection.connection.notifies(timeout=min(seconds, MAX_WAIT_SECONDS), stop_after=1))


def _package(path: str, target: int) -> str:
    task_id = uuid.uuid4().hex
    task: dict[str, object] = {
        "func": "autopop.server.broker.run_task",
        "args": (path, target) if target else (path,),
        "kwargs": {},
        "started": timezone.now(),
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
