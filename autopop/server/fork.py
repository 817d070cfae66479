"""Runs a function in a copy of this process, which starts at once and shares the memory of all imports."""

import os
import signal
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from django.db import connections

from autopop.server import logs

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Fork:
    """Has the part of `subprocess.Popen` that a supervisor needs. The parent must have only one thread."""

    def __init__(
        self, function: Callable[[], None], *, process_group: int, pass_fds: Collection[int] = ()
    ) -> None:
        self._code: int | None = None
        connections.close_all()
        sys.stdout.flush()
        # Held back, or the child could take one as the parent would, and stop the database.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self.pid = os.fork()
            if not self.pid:
                _run_and_exit(function, process_group, pass_fds)
            with suppress(OSError):  # Both set it, so that neither goes on without it.
                os.setpgid(self.pid, process_group)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        return self._reap(0)

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def _reap(self, options: int) -> int | None:
        if self._code is None:
            pid, status = os.waitpid(self.pid, options)
            if pid:
                self._code = os.waitstatus_to_exitcode(status)
        return self._code


def _run_and_exit(function: Callable[[], None], process_group: int, pass_fds: Collection[int]) -> None:
    code = 1
    try:
        os.setpgid(0, process_group)
        _let_go_of_files(but={1, 2, *pass_fds})
        for number in STOP_SIGNALS:
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        logs.log_uncaught()
        with suppress(SystemExit):
            function()
        code = 0
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(code)


def _let_go_of_files(*, but: set[int]) -> None:
    """The parent's locks and pipes must end with it. Their numbers stay taken, as objects still hold them."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for handle in {int(each.name) for each in Path("/dev/fd").iterdir()} - but - {nothing}:
        os.dup2(nothing, handle, inheritable=handle == 0)
