"""Keeps child processes running until the launcher is interrupted."""

import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import psycopg

from autopop.server.errors import LaunchError
from autopop.server.process import Process

log = logging.getLogger(__name__)

GRACE_SECONDS = 8  # Docker allows ten before it kills everything.
STEADY_SECONDS = 10
LONGEST_PAUSE_SECONDS = 10


@dataclass
class Service:
    """A child that is started again whenever it exits, after a pause that grows while it keeps failing."""

    name: str
    start: Callable[[], Process]
    process: Process | None = None
    runs_once: bool = False
    _start_at: float = 0
    _pause: float = 0

    def tend(self) -> None:
        if self.process and (code := self.process.child.poll()) is not None:
            self.process.end()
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
        if now - self._start_at > STEADY_SECONDS:
            self._pause = 0
        log.error("The %s %s. Starting it again.", self.name, what_happened)
        self._start_at = now + self._pause
        self._pause = min(2 * self._pause + 0.25, LONGEST_PAUSE_SECONDS)


class Supervisor:
    """Stops its services on leaving the block. It also restarts the database, but leaves it running."""

    def __init__(self, services: list[Service], *, database: Service | None = None) -> None:
        self.services = services
        self._database = [database] if database else []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Lets work in hand finish, for a few seconds or until a second Ctrl-C."""
        running = [service.process for service in self.services if service.process]
        deadline = time.monotonic() + GRACE_SECONDS
        with suppress(KeyboardInterrupt):
            for process in running:
                process.ask_to_stop()
            while time.monotonic() < deadline and any(process.child.poll() is None for process in running):
                time.sleep(0.05)
        for process in running:
            process.end()

    def tend(self, *, until: Callable[[], bool] = lambda: False) -> None:
        while True:
            for service in [*self._database, *self.services]:
                service.tend()
            if until():
                return
            time.sleep(0.1)


def interrupt_on_signals() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Makes Ctrl-C, SIGTERM and a closed terminal all end the block quietly."""
    interrupt_on_signals()
    with suppress(KeyboardInterrupt):
        yield
