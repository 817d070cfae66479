"""The web server: gunicorn manages the worker processes, and uvicorn speaks HTTP in each of them.

docs/performance.md compares it with other servers.
"""

import asyncio
import logging
import resource
import socket
import time
from http import HTTPStatus
from typing import Any, ClassVar
from urllib.parse import urlsplit

import h11
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from gunicorn.app.base import BaseApplication
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn_worker import UvicornWorker

from autopop.errors import RETRY_SECONDS
from autopop.server.asgi import PIECE_BYTES, ASGIAdapter

logger = logging.getLogger(__name__)

# A client must send or read PIECE_BYTES in this time, unless that ends its request or the response.
CLIENT_TIMEOUT_SECONDS = 120
MAX_CONNECTIONS = 500  # This is for each process. Past it, each new one takes the place of the slowest.
MAX_HEADER_BYTES = 256 * 1024
ACCEPTS_AT_ONCE = 50


class TimeoutProtocol(H11Protocol):
    """Closes a connection whose client is too slow to send its request, or to read the response.

    uvicorn's own timeout covers only the wait between two requests. The parser is h11 because the faster
    httptools drops the body of a request that offers an upgrade to HTTP/2, as Java's client does.
    """

    instances: ClassVar[set["TimeoutProtocol"]] = set()
    # The connections that wait for their client, each with the time of its last progress, oldest first.
    waiting: ClassVar[dict["TimeoutProtocol", float]] = {}

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.instances.add(self)
        if len(self.instances) > MAX_CONNECTIONS and self.waiting:
            next(iter(self.waiting))._end(HTTPStatus.SERVICE_UNAVAILABLE, "the server needed its connection")
        # With next to nothing buffered, here or in the kernel, writing pauses whenever the client does.
        transport.set_write_buffer_limits(high=0)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            client = transport.get_extra_info("socket")
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * PIECE_BYTES)
        self._is_idle, self._received = True, 0
        self._track(has_progressed=True)
        self._check_progress()

    def data_received(self, data: bytes) -> None:
        was_idle, self._is_idle = self._is_idle, False
        self._received += len(data)
        super().data_received(data)
        self._track(has_progressed=was_idle or self._received >= PIECE_BYTES)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._track(has_progressed=False)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._track(has_progressed=True)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._is_idle = self.conn.their_state is h11.IDLE
        self._track(has_progressed=True)

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def _track(self, *, has_progressed: bool) -> None:
        is_waiting = self.flow.write_paused or self.conn.their_state in (h11.IDLE, h11.SEND_BODY)
        if has_progressed or not is_waiting:
            self.waiting.pop(self, None)
            self._received = 0
        if is_waiting and self in self.instances:
            self.waiting.setdefault(self, self.loop.time())

    def _check_progress(self) -> None:
        now = self.loop.time()
        deadline = self.waiting.get(self, now) + self.config.timeout_keep_alive
        if now < deadline:
            self._timer = self.loop.call_at(deadline, self._check_progress)
        else:
            self._end(HTTPStatus.REQUEST_TIMEOUT, "it stalled")

    def _end(self, status: HTTPStatus, reason: str) -> None:
        address = self.client and self.client[0]
        if self.flow.write_paused:
            logger.warning("Ended a response to %s, because %s.", address, reason)
        elif not self._is_idle:
            logger.warning("Ended a request from %s, because %s.", address, reason)
            text = f"The request arrived too slowly, and was ended because {reason}. Send it again.\n"
            self.transport.write(
                f"HTTP/1.1 {status.value} {status.phrase}\r\nRetry-After: {RETRY_SECONDS}\r\n"
                f"Connection: close\r\nContent-Type: text/plain\r\nContent-Length: {len(text)}\r\n"
                f"\r\n{text}".encode()
            )
        self._forget()
        self.transport.abort()

    def _forget(self) -> None:
        self._timer.cancel()
        self.instances.discard(self)
        self.waiting.pop(self, None)


class SharedSocket(socket.socket):
    """The listening socket. A process that has clients waits a moment, so that an idler one accepts first.

    Without this, two clients often share one process while another has nothing to do.
    """

    _waited_at = 0.0
    _accepts = 0

    def accept(self) -> tuple[socket.socket, Any]:
        # asyncio would accept a whole flood before it read from any, and the last would displace the first.
        self._accepts += 1
        if self._accepts % ACCEPTS_AT_ONCE == 0:
            raise BlockingIOError
        # The wait blocks the event loop, so a burst of connections waits only once, and a crowd never does.
        clients = TimeoutProtocol.instances
        if 0 < len(clients) < ACCEPTS_AT_ONCE and time.monotonic() > self._waited_at + 0.001:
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
        # Only whole requests that wait for a thread can reach this. Past it, the answer is 503.
        "limit_concurrency": 2 * MAX_CONNECTIONS,
        "h11_max_incomplete_event_size": MAX_HEADER_BYTES,
        # Sign-in limits read X-Forwarded-For themselves, and only as far as AUTOPOP_PROXY_COUNT trusts it.
        "proxy_headers": False,
    }

    def run(self) -> None:
        # A connection may have temporary files too, and the usual limit is 1,024 open files.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 8 * MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(8 * MAX_CONNECTIONS, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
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
