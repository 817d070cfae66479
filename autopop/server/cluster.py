"""The process of a django-q2 cluster."""

import logging
import os
import signal
import threading
import time
import uuid
from multiprocessing.connection import wait
from typing import Any

from django import db
from django.conf import settings
from django_q.cluster import Sentinel
from django_q.conf import Conf

from autopop.server import heartbeats

log = logging.getLogger(__name__)
STUCK_SECONDS = 2
IDLE = -1  # a worker's timer while it has no task


class Cluster(Sentinel):  # type: ignore[misc]
    def reincarnate(self, process: Any) -> None:
        # Between tasks a process holds a lock on the cluster's queues. If it is killed then, the others
        # would wait for ever, so the launcher has to replace them all.
        was_killed = process.exitcode is not None and process.exitcode < 0
        if was_killed and (process not in self.pool or process.timer.value == IDLE):
            log.error("Process %s of the %s cluster was killed.", process.pid, self.queue_name())
            os._exit(1)
        super().reincarnate(process)

    def exit_if_stuck(self) -> None:
        """A worker that is killed with its timer's lock blocks the loop that would replace any worker."""
        dead: set[Any] = set()
        while True:
            time.sleep(STUCK_SECONDS)
            earlier, dead = dead, {each for each in list(self.pool) if wait([each.sentinel], 0)}
            if dead & earlier and not self.stop_event.is_set():
                log.error("The %s cluster could not replace a dead worker.", self.queue_name())
                os._exit(1)

    def guard(self) -> None:
        threading.Thread(target=self.exit_if_stuck, daemon=True).start()
        super().guard()


class Pulse(threading.Event):
    """The order to stop. The cluster waits on it between looks at its workers, be they idle or busy."""

    cluster: Cluster
    _next_beat = 0.0

    def wait(self, timeout: float | None = None) -> bool:
        is_stopping = super().wait(timeout)
        name, pool = self.cluster.queue_name(), self.cluster.pool
        try:
            if is_stopping:
                heartbeats.leave(name)
            elif time.monotonic() >= self._next_beat:
                heartbeats.beat(name, workers=len(pool), busy=sum(each.timer.value > 0 for each in pool))
                self._next_beat = time.monotonic() + heartbeats.EVERY_SECONDS
        except db.Error:
            db.connection.close()  # The broker reports the outage.
        return is_stopping


def run(name: str) -> None:
    # django-q2 chose its cluster when the launcher imported it.
    os.environ["Q_CLUSTER_NAME"] = Conf.CLUSTER_NAME = name
    for option, value in settings.Q_CLUSTER["ALT_CLUSTERS"].get(name, {}).items():
        setattr(Conf, option.upper(), value)
    stop = Pulse()
    cluster = stop.cluster = Cluster(stop, threading.Event(), uuid.uuid4(), start=False)
    # Not SIGTERM: workers inherit this handler, and SIGTERM is what ends one that has timed out.
    signal.signal(signal.SIGUSR1, lambda *_: stop.set())
    cluster_pid = os.getpid()
    os.register_at_fork(after_in_child=lambda: _exit_with(cluster_pid))
    cluster.start()


def _exit_with(parent_pid: int) -> None:
    """Ends a worker whose cluster has died, even if the launcher and its watchdog were killed with it."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
