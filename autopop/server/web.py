"""One of the web server's processes. They all take connections from the launcher's socket."""

import mmap
import select
import signal
import socket
import struct
import sys
import time
from collections import deque
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from waitress.server import TcpWSGIServer
from waitress.task import ThreadedTaskDispatcher

from autopop import limits

PATIENCE_SECONDS = 0.02


class Load:
    """A process's requests in hand, and when its newest connection came, in memory that forks share."""

    _LAYOUT = struct.Struct("dd")

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, self._LAYOUT.size)

    def write(self, requests: int, newest: float) -> None:
        self._memory[:] = self._LAYOUT.pack(requests, newest)

    def read(self) -> tuple[float, ...]:
        return self._LAYOUT.unpack(self._memory)


class Threads(ThreadedTaskDispatcher):
    """Gives a request to the thread that worked last, whose database connection is open and warm.

    waitress would take each thread in turn, and so use all their connections even for a single client.
    """

    class _Stack(deque[Any]):
        append = deque.appendleft

    def __init__(self, count: int) -> None:
        super().__init__()
        # A Condition wakes the first of its waiters, so the newest is put first.
        self.queue_cv._waiters = self._Stack()  # type: ignore[attr-defined]
        self.set_thread_count(count)


class Server(TcpWSGIServer):
    """Leaves a new connection to the least loaded process. Unaided, a busy one is as likely to get it."""

    def __init__(self, application: Any, listener: socket.socket, own: Load, loads: list[Load]) -> None:
        self._listener, self._own, self._loads = listener, own, loads
        super().__init__(
            application,
            _sock=listener,
            bind_socket=False,
            sockinfo=(listener.family, listener.type, listener.proto, listener.getsockname()),
            dispatcher=Threads(settings.WEB_THREADS),
            # Behind an HTTPS proxy every request counts as secure, so no header has to be trusted.
            url_scheme=urlsplit(settings.BASE_URL).scheme,
            # Above every limit of ours, which answer with a clearer error.
            max_request_body_size=max(1024 * limits.MIB, 2 * limits.MAX_REQUEST_BYTES),
            inbuf_overflow=4 * limits.MIB,
            recv_bytes=256 * 1024,
            connection_limit=500,
            asyncore_use_poll=True,
            # Sign-in limits read X-Forwarded-For, and only as far as AUTOPOP_PROXY_COUNT trusts it.
            clear_untrusted_proxy_headers=False,
            ident="autopop",
        )

    def readable(self) -> bool:
        """waitress calls this before each wait."""
        channels = list(self.active_channels.values())  # type: ignore[attr-defined]  # a dict
        self._own.write(
            sum(bool(each.request or each.requests) for each in channels),
            max((each.creation_time for each in channels), default=0),
        )
        return bool(super().readable())

    def handle_accept(self) -> None:
        # Not for long, because the other may be dead or frozen.
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._own.read() > min(map(Load.read, self._loads)) and time.monotonic() < deadline:
            time.sleep(0.0005)
            if not select.select([self._listener], [], [], 0)[0]:
                return
        super().handle_accept()


def serve(listener: socket.socket, own: Load, loads: list[Load]) -> None:
    # On this exception waitress lets the requests in hand finish.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Server(import_module("autopop.wsgi").application, listener, own, loads).run()
