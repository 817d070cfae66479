"""The web server: gunicorn manages the worker processes, and uvicorn speaks HTTP in each of them.

docs/performance.md compares it with other servers.
"""

import asyncio
import socket
import time
from typing import Any, ClassVar
from urllib.parse import urlsplit

import h11
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from gunicorn.app.base import BaseApplication
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn_worker import UvicornWorker

from autopop.server.asgi import ASGIAdapter

CLIENT_TIMEOUT_SECONDS = 120
MAX_CONNECTIONS = 500  # This is for each process. Past it, requests are answered with 503.
MAX_HEADER_BYTES = 256 * 1024


class TimeoutProtocol(H11Protocol):
    """Closes a connection whose client stops sending its request, or stops reading the response.

    uvicorn's own timeout covers only the wait between two requests. The parser is h11 because the faster
    httptools drops the body of a request that offers an upgrade to HTTP/2, as Java's client does.
    """

    instances: ClassVar[set["TimeoutProtocol"]] = set()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.instances.add(self)
        self._start_read_timer()
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # Only Linux has it.
            milliseconds = 1000 * self.config.timeout_keep_alive
            client = transport.get_extra_info("socket")
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)

    def data_received(self, data: bytes) -> None:
        self._read_timer.cancel()
        super().data_received(data)
        if self.conn.their_state in (h11.IDLE, h11.SEND_BODY):
            self._start_read_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._read_timer.cancel()
        self.instances.discard(self)
        super().connection_lost(exc)

    def _start_read_timer(self) -> None:
        self._read_timer = self.loop.call_later(self.config.timeout_keep_alive, self.transport.close)


class SharedSocket(socket.socket):
    """The listening socket. A process that has clients waits a moment, so that an idler one accepts first.

    Without this, two clients often share one process while another has nothing to do.
    """

    _waited_at = 0.0

    def accept(self) -> tuple[socket.socket, Any]:
        # The wait blocks the event loop, so a burst of connections waits only once.
        if (clients := TimeoutProtocol.instances) and time.monotonic() > self._waited_at + 0.001:
            is_busy = any(client.conn.their_state is not h11.IDLE for client in clients)
            time.sleep(0.0015 if is_busy else 0.0005)
            self._waited_at = time.monotonic()
        return super().accept()


class Worker(UvicornWorker):  # type: ignore[misc]
    CONFIG_KWARGS = {
        "http": TimeoutProtocol,
        "loop": "asyncio",
        "ws": "none",
        "lifespan": "off",
        "access_log": False,
        "headers": [("server", "autopop")],
        "timeout_keep_alive": CLIENT_TIMEOUT_SECONDS,
        "limit_concurrency": MAX_CONNECTIONS,
        "h11_max_incomplete_event_size": MAX_HEADER_BYTES,
        # Sign-in limits read X-Forwarded-For themselves, and only as far as AUTOPOP_PROXY_COUNT trusts it.
        "proxy_headers": False,
    }

    def run(self) -> None:
        self.sockets: list[socket.socket] = [SharedSocket(fileno=each.detach()) for each in self.sockets]
        super().run()


class WebServer(BaseApplication):  # type: ignore[misc]
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        super().__init__()

    def load_config(self) -> None:
        options: dict[str, Any] = {
            "bind": f"fd://{self._listener.dup().detach()}",  # gunicorn closes the descriptor.
            "workers": settings.WEB_PROCESSES,
            "worker_class": Worker,
            "preload_app": True,
            "timeout": 120,  # A process that is frozen for this many seconds is replaced.
            "logconfig_dict": settings.LOGGING,
            "control_socket_disable": True,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> ASGIAdapter:
        # Behind an HTTPS proxy every request counts as secure, so no header has to be trusted.
        scheme = urlsplit(settings.BASE_URL).scheme
        return ASGIAdapter(WSGIHandler(), threads=settings.WEB_THREADS, url_scheme=scheme)
