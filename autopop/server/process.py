"""Starts child processes that cannot outlive the launcher, and that leave no children of their own behind."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from django.db import connections

from autopop.server import logs


class ProcessGroup:
    """Runs a command or a function in a process group of its own, so that Ctrl-C reaches only the parent.

    The group's leader is a watchdog: a shell that waits on a pipe from the parent. However the parent dies,
    even by `kill -9`, the pipe closes and the shell sends `orphan_signal` to the whole group. In `ps`, the
    shell's line ends with the label.

    A function runs in a fork, which shares the memory of everything that the parent has imported. That more
    than halves the memory of `autopop up`. The parent must have only one thread.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]] | Callable[[], None],
        *,
        label: str = "autopop",
        stop_signal: signal.Signals = signal.SIGTERM,
        orphan_signal: signal.Signals = signal.SIGKILL,
        **popen_options: Any,
    ) -> None:
        self._stop_signal = stop_signal
        script = f"read _; kill -s {orphan_signal.name.removeprefix('SIG')} 0"
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", script, label], stdin=subprocess.PIPE, process_group=0
        )
        assert self._watchdog.stdin
        # A fork that kept the pipe open would hide the parent's death from the watchdog.
        os.register_at_fork(after_in_child=self._watchdog.stdin.close)
        group = self._watchdog.pid
        try:
            self._child = (
                _fork(command, group)
                if callable(command)
                else subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=group, **popen_options)
            )
        except OSError:
            self._watchdog.communicate()
            raise
        self.pid = self._child.pid

    def poll(self) -> int | None:
        """Returns the exit code, which is negative after a signal, or None while the child runs."""
        return self._child.poll() if isinstance(self._child, subprocess.Popen) else self._child.exitcode

    def wait(self, seconds: float = float("inf")) -> int | None:
        deadline = time.monotonic() + seconds
        while self.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.poll()

    def ask_to_stop(self) -> None:
        if self.pid and self.poll() is None:
            os.kill(self.pid, self._stop_signal)

    def kill(self) -> None:
        """Kills whatever is left of the group."""
        if self._watchdog.returncode is not None:
            return  # The group was killed earlier, and its id may belong to another by now.
        # macOS refuses to signal a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._watchdog.pid, signal.SIGKILL)
        self.wait()
        self._watchdog.communicate()


def _fork(function: Callable[[], None], group: int) -> multiprocessing.process.BaseProcess:
    connections.close_all()
    child = multiprocessing.get_context("fork").Process(target=_run_in_fork, args=[function, group])
    child.start()
    # Parent and child both set the group, so that neither goes on before it is set.
    with suppress(OSError):
        os.setpgid(child.pid or 0, group)
    return child


def _run_in_fork(function: Callable[[], None], group: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    os.setpgid(0, group)
    logs.log_uncaught()
    # The function's own forks must end with it, even if the watchdog was killed at the same time.
    pid = os.getpid()
    os.register_at_fork(
        after_in_child=lambda: threading.Thread(target=_exit_with_parent, args=[pid], daemon=True).start()
    )
    try:
        function()
    except Exception as error:
        # multiprocessing would print the error's message, which can quote a conversation.
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.25)
    os._exit(1)
