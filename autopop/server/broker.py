"""django-q2's broker, on the table of wake-ups: they merge, can be delayed, and start without polling."""

import logging
import time
import uuid

from django.db import Error as DjangoDatabaseError
from django.db import connection
from django.utils import timezone
from django_q.brokers import Broker
from django_q.signing import SignedPackage
from psycopg import Error as DriverError

from autopop.db import queue
from autopop.models import Wakeup

logger = logging.getLogger(__name__)

# The cluster checks whether it should stop only between two waits.
LONGEST_WAIT_SECONDS = 0.5

_TAKE = """
DELETE FROM autopop_wakeup WHERE id = (
    SELECT id FROM autopop_wakeup WHERE cluster = %s AND due_at <= statement_timestamp()
    ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED
) RETURNING task, target
"""
_SECONDS_TO_NEXT = """
SELECT extract(epoch FROM min(due_at) - clock_timestamp())::float FROM autopop_wakeup WHERE cluster = %s
"""


class WakeupBroker(Broker):  # type: ignore[misc]
    _listening_on: object = None

    def enqueue(self, task: str) -> None:
        package = SignedPackage.loads(task)
        queue.wake(queue.Task(package["func"], self.list_key), *package["args"])

    def dequeue(self) -> list[tuple[None, str]]:
        try:
            self._listen()
            with connection.cursor() as cursor:
                cursor.execute(_TAKE, [self.list_key])
                if taken := cursor.fetchone():
                    self._wait(0)
                    return [(None, _package(*taken))]
                cursor.execute(_SECONDS_TO_NEXT, [self.list_key])
                (seconds,) = cursor.fetchone()
            self._wait(LONGEST_WAIT_SECONDS if seconds is None else max(seconds, 0.002))
        except (DjangoDatabaseError, DriverError) as error:
            if self._listening_on:
                logger.warning("Waiting for the database: %s", error)
            self._listening_on = None
            connection.close()
            time.sleep(LONGEST_WAIT_SECONDS)
        return []

    def queue_size(self) -> int:
        return Wakeup.objects.filter(cluster=self.list_key).count()

    def ping(self) -> bool:
        return True

    def info(self) -> str:
        return "PostgreSQL"

    def _listen(self) -> None:
        connection.ensure_connection()
        if self._listening_on is not connection.connection:
            with connection.cursor() as cursor:
                cursor.execute(f"SET synchronous_commit = off; LISTEN {queue.channel(self.list_key)}")
            self._listening_on = connection.connection
            # Tasks may have failed while the database was away.
            queue.wake(queue.SWEEP)

    def _wait(self, seconds: float) -> None:
        list(connection.connection.notifies(timeout=min(seconds, LONGEST_WAIT_SECONDS), stop_after=1))


def _package(path: str, target: int) -> str:
    task_id = uuid.uuid4().hex
    task: dict[str, object] = {
        "func": "autopop.server.failures.call",
        "args": (path, target) if target else (path,),
        "kwargs": {},
        "started": timezone.now(),
    }
    package: str = SignedPackage.dumps({"id": task_id, "name": task_id, **task})
    return package
