"""The OTLP/gRPC server. It runs in a process of its own, and stores requests as the HTTP endpoints do.

As in the web server, an event loop waits for clients, and only the work itself takes a thread.
"""

import asyncio
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import grpc
from django.conf import settings
from django.db import close_old_connections
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from autopop import limits
from autopop.api import otlp
from autopop.errors import Throttled
from autopop.server import admission
from autopop.server.asgi import ThreadPool
from autopop.server.supervisor import GRACE_SECONDS
from autopop.server.web import CLIENT_TIMEOUT_SECONDS
from autopop.traffic.otlp.decode_request import InvalidOtlp

logger = logging.getLogger(__name__)

T = TypeVar("T")

SERVICES: dict[otlp.AnySignal, str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
# The code for each HTTP status. OTLP has exporters retry UNAVAILABLE, and RESOURCE_EXHAUSTED only if it
# comes with a RetryInfo.
CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}
# grpcio reads a body into memory before it tells its size, so a team's further calls wait unread. Each team
# has its own count, so that one's slow senders hold up no other.
MAX_TEAM_BODIES = 4


def serve(address: str) -> None:
    """Serves until SIGTERM, and then lets the calls in progress finish."""
    asyncio.run(_serve(address))


async def _serve(address: str) -> None:
    options = {
        # By default a second server could take the same port, and with it some of the traffic.
        "grpc.so_reuseport": 0,
        "grpc.max_receive_message_length": min(limits.MAX_REQUEST_BYTES, 2**31 - 1),
        "grpc.max_connection_idle_ms": 1000 * CLIENT_TIMEOUT_SECONDS,
        # Probing widens each call's window, until even the calls that wait unread hold megabytes.
        "grpc.http2.bdp_probe": 0,
    }
    server = grpc.aio.server(handlers=Receiver().handlers(), options=list(options.items()))
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        logger.error("Cannot listen for gRPC on %s. Another program may have taken the port.", address)
        sys.exit(1)
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    await server.start()
    await stopping.wait()
    await server.stop(GRACE_SECONDS)


class Receiver:
    def __init__(self) -> None:
        self._threads = ThreadPool(settings.WEB_THREADS)
        self._memory = admission.MemoryBudget(threads=settings.WEB_THREADS)
        self._bodies = admission.Shares(MAX_TEAM_BODIES)

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        """Export is a unary method. It is served as a stream, which is the same on the wire, so that the key
        is checked before the body is read. With no deserializer, the body comes as bytes."""
        return [
            grpc.method_handlers_generic_handler(
                service, {"Export": grpc.stream_unary_rpc_method_handler(partial(self._export, name))}
            )
            for name, service in SERVICES.items()
        ]

    async def _export(
        self, name: otlp.AnySignal, _: object, call: grpc.aio.ServicerContext[Any, Any]
    ) -> bytes:
        metadata = {key: str(value) for key, value in call.invocation_metadata() or ()}
        try:
            key = await self._in_thread(otlp.authenticate, metadata.get("authorization", ""))
            async with self._turn(key.team_id):
                body = await _read(call, key.team_id)
                async with self._memory.reserve(len(body), sender=key.team_id):
                    source_name = metadata.get("x-autopop-source", "")
                    response = await self._in_thread(otlp.store, key, name, body, source_name)
            return response.SerializeToString()
        except TimeoutError:
            await call.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "The request took too long to arrive.")
        except Exception as error:
            status, message = otlp.explain(error, name)
            seconds = otlp.retry_seconds(error, status)
            trailers = _retry_info(CODES[status], message, seconds) if seconds else ()
            await call.abort(CODES[status], message, trailers)

    @asynccontextmanager
    async def _turn(self, team_id: int) -> AsyncIterator[None]:
        share = self._bodies.of(team_id)
        try:
            async with asyncio.timeout(admission.WAIT_SECONDS):
                await share.acquire()
        except TimeoutError:
            problem = f"This team has {MAX_TEAM_BODIES} calls in progress. Send this again in a few seconds."
            raise Throttled(problem) from None
        try:
            yield
        finally:
            share.release()

    async def _in_thread(self, function: Callable[..., T], *args: object) -> T:
        def work() -> T:
            close_old_connections()  # Django does this for each web request, to replace a broken connection.
            return function(*args)

        # A call is cancelled when its client gives up. The thread works on, so until it has finished,
        # neither it nor the call's memory may count as free.
        working = asyncio.ensure_future(self._threads.run(work))
        try:
            return await asyncio.shield(working)
        except asyncio.CancelledError:
            await asyncio.gather(working, return_exceptions=True)
            raise


async def _read(call: grpc.aio.ServicerContext[Any, Any], team_id: int) -> bytes:
    try:
        body = await asyncio.wait_for(call.read(), CLIENT_TIMEOUT_SECONDS)
    except TimeoutError:
        logger.warning("Ended a gRPC call of team %s, because its request stalled.", team_id)
        raise
    if not isinstance(body, bytes):
        # Where the body was too large or not valid gzip, grpcio has already answered.
        raise InvalidOtlp("The call holds no request.")
    return body


def _retry_info(code: grpc.StatusCode, message: str, seconds: int) -> tuple[tuple[str, bytes]]:
    """The trailer that is gRPC's form of Retry-After."""
    status = Status(code=code.value[0], message=message)
    status.details.add().Pack(RetryInfo(retry_delay={"seconds": seconds}))
    return (("grpc-status-details-bin", status.SerializeToString()),)
