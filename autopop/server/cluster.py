"""Runs one django-q2 cluster, and exits when it cannot go on, so that the launcher starts a new one.

django-q2 has no public hook for this, so pyproject.toml pins its version. This module relies on `Conf`, on
`Sentinel` (the loop that supervises workers) with its `pool`, `broker` and `reincarnate`, and on a worker's
`timer`.
"""

import logging
import os
import signal
import threading
import time
import uuid
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from django import db
from django.conf import settings
from django_q.cluster import Sentinel
from django_q.conf import Conf

from autopop.server import heartbeats

logger = logging.getLogger(__name__)

# Workers inherit the signal's handler, so it cannot be SIGTERM, which ends a worker that has timed out.
STOP_SIGNAL = signal.SIGUSR1
WATCHDOG_SECONDS = 2
IDLE = -1  # A worker's timer has this value while the worker has no task.
RECYCLED = -2  # It has this one when the worker has left between tasks, to be replaced.


class Cluster(Sentinel):  # type: ignore[misc]
    def reincarnate(self, process: Any) -> None:
        # Between tasks a process holds a lock on the cluster's queues. If it is killed then, the others
        # would wait for ever, so the launcher has to replace them all.
        was_killed = process.exitcode is not None and process.exitcode < 0
        if was_killed and (process not in self.pool or process.timer.value == IDLE):
            logger.error("Process %s of the %s cluster was killed.", process.pid, Conf.CLUSTER_NAME)
            os._exit(1)
        if process not in self.pool or process.timer.value != RECYCLED:
            self.broker.forget_running()
        super().reincarnate(process)


class StopEvent(threading.Event):
    """Tells the cluster to stop. Its loop waits on this twice a second, so heartbeats are sent from here."""

    cluster: Cluster
    _next_heartbeat = 0.0

    def wait(self, timeout: float | None = None) -> bool:
        is_stopping = super().wait(timeout)
        try:
            if is_stopping:
                heartbeats.remove(Conf.CLUSTER_NAME)
            elif time.monotonic() >= self._next_heartbeat:
                is_busy = [worker.timer.value > 0 for worker in self.cluster.pool]
                heartbeats.beat(Conf.CLUSTER_NAME, workers=len(is_busy), busy=sum(is_busy))
                self._next_heartbeat = time.monotonic() + heartbeats.INTERVAL_SECONDS
        except db.Error:
            db.connection.close()  # The broker reports the outage.
        return is_stopping


def run(name: str) -> None:
    # django-q2 reads this variable and the cluster's options at import, which was before the launcher forked.
    os.environ["Q_CLUSTER_NAME"] = Conf.CLUSTER_NAME = name
    for option, value in settings.Q_CLUSTER["ALT_CLUSTERS"].get(name, {}).items():
        setattr(Conf, option.upper(), value)
    stop = StopEvent()
    cluster = stop.cluster = Cluster(stop, threading.Event(), uuid.uuid4(), start=False)
    signal.signal(STOP_SIGNAL, lambda *_: stop.set())
    threading.Thread(target=_exit_if_stuck, args=[cluster, stop], daemon=True).start()
    cluster.start()


def _exit_if_stuck(cluster: Cluster, stop: StopEvent) -> None:
    """A worker that is killed while it holds its timer's lock blocks the loop that would replace it."""
    dead: set[BaseProcess] = set()
    while True:
        time.sleep(WATCHDOG_SECONDS)
        dead_before, dead = dead, {worker for worker in list(cluster.pool) if _has_exited(worker)}
        if dead & dead_before and not stop.is_set():
            logger.error("The %s cluster could not replace a dead worker.", Conf.CLUSTER_NAME)
            os._exit(1)


def _has_exited(worker: BaseProcess) -> bool:
    """Unlike `is_alive`, this does not reap the worker, so it is safe beside the cluster's own thread."""
    try:
        return bool(wait([worker.sentinel], timeout=0))
    except ValueError:
        return False  # django-q2 adds a worker to the pool before it starts the worker.
