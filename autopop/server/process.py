"""A child process that cannot outlive its parent, and that leaves none of its own children behind."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from autopop.server.fork import Fork


class Process:
    """Runs a command or a function in a process group of its own, so that Ctrl-C reaches only the parent.

    The group's leader is a shell that waits on a pipe from the parent. However the parent dies, even by
    `kill -9`, the pipe closes and the shell sends `orphan_signal` to the whole group. In `ps`, the
    shell's line ends with the label.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]] | Callable[[], None],
        *,
        label: str = "autopop",
        stop_signal: signal.Signals = signal.SIGTERM,
        orphan_signal: signal.Signals = signal.SIGKILL,
        **options: Any,
    ) -> None:
        self._stop_signal = stop_signal
        watch = f"read _; kill -s {orphan_signal.name.removeprefix('SIG')} 0"
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", watch, label], stdin=subprocess.PIPE, process_group=0
        )
        options["process_group"] = self._watchdog.pid
        try:
            self.child = (
                Fork(command, **options)
                if callable(command)
                else subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)
            )
        except OSError:
            self._watchdog.communicate()
            raise

    def ask_to_stop(self) -> None:
        self.child.send_signal(self._stop_signal)

    def end(self, *, grace_seconds: float = 0) -> None:
        """Gives the command time to exit, then kills whatever is left of its group."""
        if self._watchdog.returncode is not None:
            return  # Already ended, and the group's id may be another's by now.
        deadline = time.monotonic() + grace_seconds
        while self.child.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        # macOS refuses to signal a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._watchdog.pid, signal.SIGKILL)
        self.child.wait()
        self._watchdog.communicate()
