"""Keeps child processes running until the launcher is interrupted."""

import logging
import multiprocessing
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import psycopg

from autopop.server.errors import LaunchError
from autopop.server.process import ProcessGroup

logger = logging.getLogger(__name__)

GRACE_SECONDS = 8  # Docker allows ten before it kills everything.
# A service that ran for this long is restarted with no backoff.
STABLE_SECONDS = 10
MAX_BACKOFF_SECONDS = 10


@dataclass
class Service:
    """A child that is started again whenever it exits, with a backoff that grows while it keeps failing."""

    name: str
    start: Callable[[], ProcessGroup]
    process: ProcessGroup | None = None
    runs_once: bool = False
    _start_at: float = 0
    _backoff: float = 0

    def ensure_running(self) -> None:
        if self.process and (code := self.process.poll()) is not None:
            self.process.kill()
            if self.runs_once:
                return
            self.process = None
            self._start_later(f"was killed by signal {-code}" if code < 0 else f"exited with code {code}")
        if not self.process and time.monotonic() >= self._start_at:
            self._start_at = time.monotonic()
            try:
                self.process = self.start()
            except (LaunchError, OSError, psycopg.Error) as error:
                self._start_later(f"could not start ({error})")

    def _start_later(self, what_happened: str) -> None:
        now = time.monotonic()
        if now - self._start_at > STABLE_SECONDS:
            self._backoff = 0
        logger.error("The %s %s. Starting it again.", self.name, what_happened)
        self._start_at = now + self._backoff
        self._backoff = min(2 * self._backoff + 0.25, MAX_BACKOFF_SECONDS)


class Supervisor:
    """Stops its services on leaving the block. It also restarts the database, but leaves it running."""

    def __init__(self, services: list[Service], *, database: Service | None = None) -> None:
        self.services = services
        self._database = [database] if database else []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Lets work in progress finish, for a few seconds or until a second Ctrl-C."""
        running = [service.process for service in self.services if service.process]
        deadline = time.monotonic() + GRACE_SECONDS
        with suppress(KeyboardInterrupt):
            for process in running:
                process.ask_to_stop()
            for process in running:
                process.wait(deadline - time.monotonic())
        for process in running:
            process.kill()
        # Ctrl-C can come between a fork and its entry in a service. Python would wait for that fork at exit.
        for child in multiprocessing.active_children():
            child.kill()

    def run(self, *, until: Callable[[], bool] = lambda: False) -> None:
        while True:
            for service in [*self._database, *self.services]:
                service.ensure_running()
            if until():
                return
            time.sleep(0.1)


def interrupt_on_signals() -> None:
    """Makes SIGTERM and a closed terminal raise KeyboardInterrupt, as Ctrl-C does."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup sets it to be ignored.
        signal.signal(signal.SIGHUP, signal.default_int_handler)


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Makes Ctrl-C, SIGTERM and a closed terminal all end the block quietly."""
    interrupt_on_signals()
    with suppress(KeyboardInterrupt):
        yield
