"""Runs users' Python in Monty, an interpreter in another process with no files, network or environment."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pydantic_monty as monty

from autopop import limits
from autopop.evaluators.base import CannotScore

IDLE_SECONDS = 5.0
MAX_PROCESSES = 4
FILE_NAME = "evaluator.py"


class _Pool:
    """Sandbox processes, shared by all threads, that start on demand and end when idle."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._monty: monty.Monty | None = None
        self._users = 0
        self._last_used = 0.0

    @contextmanager
    def use(self) -> Iterator[monty.Monty]:
        with self._lock:
            pool = self._monty = self._monty or self._open()
            self._users += 1
        try:
            yield pool
        finally:
            with self._lock:
                self._users -= 1
                self._last_used = time.monotonic()

    def _open(self) -> monty.Monty:
        pool = monty.Monty(
            min_processes=0,
            max_processes=MAX_PROCESSES,
            # Count processor time where the system allows, so that a busy machine causes no timeouts.
            execution_clock="cpu" if sys.platform == "linux" else "wall",
            request_timeout=10 * limits.MAX_PYTHON_MILLISECONDS / 1000,
        ).__enter__()
        threading.Thread(target=self._close_when_idle, args=[pool], daemon=True).start()
        return pool

    def _close_when_idle(self, pool: monty.Monty) -> None:
        while True:
            time.sleep(0.5)
            with self._lock:
                if not self._users and time.monotonic() > self._last_used + IDLE_SECONDS:
                    self._monty = None
                    break
        pool.__exit__(None, None, None)


_pool = _Pool()


def run(code: str, variables: dict[str, Any]) -> Any:
    """The value of the code's last expression. Each run has a new interpreter, so nothing carries over."""
    bounds: monty.ResourceLimits = {
        "max_feed_duration_secs": limits.MAX_PYTHON_MILLISECONDS / 1000,
        "max_memory": limits.MAX_PYTHON_BYTES,
    }
    try:
        with (
            _pool.use() as pool,
            pool.checkout(script_name=FILE_NAME, limits=bounds, os_policy={"sleep": "zero"}) as session,
        ):
            return session.feed_run(code, inputs=variables, print_callback=lambda stream, text: None)
    except monty.MontyError as error:
        raise CannotScore(_cause(error, last_line=code.count("\n") + 1)) from None


def _cause(error: monty.MontyError, *, last_line: int) -> str:
    is_killed = isinstance(error, monty.MontyCrashedError) and error.timed_out
    if is_killed or isinstance(error.exception(), TimeoutError):
        return (
            f"The code ran for over {limits.MAX_PYTHON_MILLISECONDS:,} ms (AUTOPOP_MAX_PYTHON_MILLISECONDS)."
        )
    if isinstance(error.exception(), MemoryError):
        return f"The code used over {limits.MAX_PYTHON_BYTES // limits.MIB} MiB (AUTOPOP_MAX_PYTHON_BYTES)."
    frames = error.traceback() if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError) else []
    lines = [frame.line for frame in frames if frame.line < last_line]  # The last line is autopop's own.
    return f"Line {lines[-1]}: {error}" if lines else str(error)
