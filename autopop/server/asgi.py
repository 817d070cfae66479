"""Serves Django's WSGI application over ASGI, so that no thread ever waits for a client.

The event loop reads a request's whole body before Django sees it, and sends the response afterwards.
Only Django's own work takes one of a fixed number of threads, each of which keeps a database connection.

Django's ASGI handler would start a thread and a database connection for every request, and read an export
into memory before sending it. The usual WSGI adapters keep a thread for as long as a download lasts.
"""

import asyncio
import gzip
import logging
import re
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from io import BytesIO
from tempfile import SpooledTemporaryFile, TemporaryFile
from typing import IO, Any, TypeVar
from urllib.parse import unquote
from wsgiref.types import WSGIEnvironment

from asgiref.typing import ASGIReceiveCallable, ASGISendCallable, HTTPScope
from django.core.exceptions import RequestAborted, RequestDataTooBig
from django.http import HttpResponse, HttpResponseBase, JsonResponse
from google.rpc.status_pb2 import Status

from autopop import limits
from autopop.errors import RETRY_SECONDS, Unavailable
from autopop.server import admission
from autopop.server.downloads import Download
from autopop.server.tuning import with_large_stack

logger = logging.getLogger(__name__)

T = TypeVar("T")

# This is above the limits that views enforce, because their errors say more.
MAX_BODY_BYTES = max(1024 * limits.MIB, 2 * limits.MAX_REQUEST_BYTES)
# A larger request or response waits in a temporary file.
MAX_BODY_BYTES_IN_MEMORY = limits.MIB // 2
PIECE_BYTES = 64 * 1024


class ThreadPool:
    """Runs each call on the idle thread that worked last, whose database connection is open and warm."""

    def __init__(self, size: int) -> None:
        self._idle = [ThreadPoolExecutor(max_workers=1) for _ in range(size)]
        self._slots = asyncio.Semaphore(size)

    async def run(self, function: Callable[..., T], *args: object) -> T:
        async with self._slots:
            thread = self._idle.pop()
            try:
                return await asyncio.wrap_future(thread.submit(with_large_stack, function, *args))
            finally:
                self._idle.append(thread)


class ASGIAdapter:
    def __init__(self, django: Callable[..., HttpResponseBase], *, threads: int, url_scheme: str) -> None:
        self._django = django
        self._threads = ThreadPool(threads)
        self._memory = admission.MemoryBudget(threads=threads)
        # However many requests one key or browser sends, another's finds a thread.
        self._sender_threads = admission.Shares(threads - 1 if threads > 2 else threads)
        # One chunk of an export can take minutes, so a team's downloads get fewer.
        self._download_threads = admission.Shares(max(1, threads // 4))
        self._url_scheme = url_scheme

    async def __call__(self, scope: HTTPScope, receive: ASGIReceiveCallable, send: ASGISendCallable) -> None:
        try:
            response: Any = await self._respond(scope, receive)
        except RequestAborted:
            return
        start, rest = _response_start(response), b""
        if response.streaming:
            await self._stream(response, start, receive, send)
        elif len(rest := response.content) > MAX_BODY_BYTES_IN_MEMORY:
            with _on_disk(rest) as file:
                response.content = rest = b""
                self._memory.release_memory_soon()
                await send(start)
                await _send_pieces(file, send)
        else:
            await send(start)
        await send({"type": "http.response.body", "body": rest, "more_body": False})

    async def _respond(self, scope: HTTPScope, receive: ASGIReceiveCallable) -> HttpResponseBase:
        environ = _build_environ(scope) | {"wsgi.url_scheme": self._url_scheme}
        try:
            with SpooledTemporaryFile(MAX_BODY_BYTES_IN_MEMORY) as body:
                await _read_body(receive, body, stated_size=int(environ.get("CONTENT_LENGTH", 0)))
                # Django takes a body with no length for an empty one, and a chunked request states none.
                environ |= {"CONTENT_LENGTH": str(body.tell()), "wsgi.input": body}
                body.seek(0)
                sender = environ.get("HTTP_AUTHORIZATION") or environ.get("HTTP_COOKIE")
                turn = self._sender_threads.of(sender)
                if "gzip" in environ.get("HTTP_CONTENT_ENCODING", "").lower():
                    async with turn:
                        environ[admission.UNPACKED_SIZE] = await self._threads.run(_unpacked_size, body)
                async with self._memory.reserve(_size_in_memory(environ), sender=sender), turn:
                    return await self._threads.run(self._get_response, environ)
        except RequestDataTooBig:
            message = f"The request is over {MAX_BODY_BYTES:,} bytes."
            return _refusal(environ, 413, message, {"Connection": "close"})
        except Unavailable as error:
            return _refusal(environ, 503, str(error), {"Retry-After": str(RETRY_SECONDS)})
        except OSError:
            logger.exception("Could not keep a request in a temporary file")
            message = "The server has no room for this request just now. Send it again later."
            return _refusal(environ, 503, message, {"Retry-After": str(RETRY_SECONDS)})

    def _get_response(self, environ: WSGIEnvironment) -> HttpResponseBase:
        response = self._django(environ, lambda status, headers: None)
        if not response.streaming:
            response.close()
        return response

    async def _stream(
        self, response: Any, start: Any, receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        """Any thread may make the next chunk, so a stream must keep no transaction or cursor open."""
        is_download = isinstance(response, Download)
        turn = self._download_threads.of(response.team_id) if is_download else nullcontext()
        chunks = iter(response)
        disconnected = asyncio.ensure_future(receive())
        try:
            await send(start)
            while True:
                async with turn:
                    chunk = None if disconnected.done() else await self._threads.run(next, chunks, None)
                if chunk is None:
                    break
                await _send_pieces(BytesIO(chunk), send)
        finally:
            disconnected.cancel()
            await self._threads.run(response.close)
            if is_download:
                self._memory.release_memory_soon()


def _size_in_memory(environ: WSGIEnvironment) -> int:
    if int(environ["CONTENT_LENGTH"]) > limits.MAX_REQUEST_BYTES:
        # Django refuses to read such a body whole. It can only be a file, which is read a piece at a time.
        return 2 * admission.SMALL_BYTES
    return admission.body_size(environ)


def _unpacked_size(body: IO[bytes]) -> int:
    """Counts up to just past the limit. The size in gzip's trailer is only the sender's word."""
    size = 0
    # The view says what is wrong with a damaged body.
    with suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.GzipFile(fileobj=body, mode="rb") as file:
        while size <= limits.MAX_REQUEST_BYTES and (piece := file.read(4 * PIECE_BYTES)):
            size += len(piece)
    body.seek(0)
    return size


def _on_disk(content: bytes) -> IO[bytes]:
    """A file that holds the content. With the disk full, it is still better sent from memory than lost."""
    try:
        file = TemporaryFile()  # noqa: SIM115
        file.write(content)
        file.seek(0)
    except OSError:
        return BytesIO(content)
    return file


async def _send_pieces(file: IO[bytes], send: ASGISendCallable) -> None:
    """Small pieces keep the connection's buffer small, and show whether the client is making progress."""
    while piece := file.read(PIECE_BYTES):
        await send({"type": "http.response.body", "body": piece, "more_body": True})
        await asyncio.sleep(0)


def _refusal(environ: WSGIEnvironment, status: int, message: str, headers: dict[str, str]) -> HttpResponse:
    """An error that Django never sees, in the form that the path's other errors have."""
    path, content_type = environ["PATH_INFO"], environ["CONTENT_TYPE"]
    if path.startswith("/api/"):
        problems = {"detail": message, "errors": [{"field": None, "message": message}]}
        return JsonResponse(problems, status=status, headers=headers)
    if not path.startswith("/v1/"):
        return HttpResponse(f"{message}\n", "text/plain", status, headers=headers)
    if content_type == "application/x-protobuf":
        return HttpResponse(
            Status(message=message).SerializeToString(), content_type, status, headers=headers
        )
    return JsonResponse({"message": message}, status=status, headers=headers)


async def _read_body(receive: ASGIReceiveCallable, body: IO[bytes], *, stated_size: int) -> None:
    has_more = True
    while max(stated_size, body.tell()) <= MAX_BODY_BYTES:
        if not has_more:
            return
        event = await receive()
        if event["type"] != "http.request":
            raise RequestAborted
        body.write(event["body"])
        has_more = event["more_body"]
    raise RequestDataTooBig


def _build_environ(scope: HTTPScope) -> WSGIEnvironment:
    host, port = scope["server"] or ("localhost", 80)
    environ: WSGIEnvironment = {
        "REQUEST_METHOD": scope["method"],
        # An exporter whose endpoint ends in a slash asks for //v1/traces.
        "PATH_INFO": "/" + unquote(scope["raw_path"], "latin-1").lstrip("/"),
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "REMOTE_ADDR": scope["client"][0] if scope["client"] else "",
    }
    for name, value in scope["headers"]:
        # WSGI spells X_Forwarded_For and X-Forwarded-For alike, so one could pass for the other.
        if b"_" not in name:
            key = name.decode().upper().replace("-", "_")
            key = key if key in ("CONTENT_LENGTH", "CONTENT_TYPE") else f"HTTP_{key}"
            text = value.decode("latin-1")
            environ[key] = f"{environ[key]}, {text}" if key in environ else text
    # autopop reads only UTF-8. Django would use any charset that this header names, so that part is removed.
    environ["CONTENT_TYPE"] = re.sub(r"(?i);(?!\s*boundary=)[^;]*", "", environ.get("CONTENT_TYPE", ""))
    return environ


def _response_start(response: HttpResponseBase) -> Any:
    cookies = [("Set-Cookie", cookie.OutputString()) for cookie in response.cookies.values()]
    headers = [(name.encode(), value.encode("latin-1")) for name, value in [*response.items(), *cookies]]
    return {"type": "http.response.start", "status": response.status_code, "headers": headers}
