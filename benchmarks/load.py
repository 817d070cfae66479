"""Slow clients and large requests: what they cost in memory, and what a quiet team notices beside them.

Each kind of heavy load is a function of its own, so that other suites can combine them.
"""

import gzip
import resource
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import httpx
import psutil

from benchmarks import spans, texts
from benchmarks.figures import Figure, seconds
from benchmarks.product import Product, bodies, running

MIB = 2**20
REQUESTS, REQUEST_BYTES = 16, 31 * MIB
UPLOADS, DOWNLOADS = 3000, 200
PROTOBUF = {"Content-Type": "application/x-protobuf"}
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_QUIET_TEAM = """
print(create_key(team=create_team(name="quiet", admin=user), name="quiet"))
"""


def measure(folder: Path) -> Iterator[Figure]:
    with running(folder, "--grpc-port", "0") as product:
        quiet_key = product.installation.python(_QUIET_TEAM)
        yield from measure_slow_clients(product, quiet_key)
        for way in ("HTTP", "gzip", "gRPC"):
            yield from measure_large_requests(product, quiet_key, way)


def measure_slow_clients(product: Product, quiet_key: str) -> Iterator[Figure]:
    product.post("/datasets", name="big")
    product.post_all("/datasets/big/rows", bodies("rows", [texts.row(n) for n in range(20_000)], 500))
    time.sleep(2)
    before = memory(product)
    with (
        quiet_requests(product, quiet_key) as waits,
        paused_downloads(product, "/datasets/big/export", DOWNLOADS) as statuses,
    ):
        time.sleep(2)
        yield Figure(
            f"Memory for each paused download, of {statuses[200]}",
            (memory(product) - before) / statuses[200],
            "MiB",
        )
        with slow_uploads(product, UPLOADS):
            time.sleep(3)
    name = f"A quiet team's slowest request, beside {UPLOADS + DOWNLOADS:,} slow clients"
    yield Figure(name, max(waits), "s", at_most=2)


def measure_large_requests(product: Product, quiet_key: str, way: str) -> Iterator[Figure]:
    """`way` is HTTP, gzip (over HTTP) or gRPC."""
    body = large_request()
    before, samples = memory(product), list[float]()
    with repeating(lambda: samples.append(memory(product))), quiet_requests(product, quiet_key) as waits:
        if way == "gRPC":
            stored = send_at_once_over_grpc(product, [body] * REQUESTS)[grpc.StatusCode.OK]
        else:
            stored = send_at_once(product, [body] * REQUESTS, compress=way == "gzip")[200]
    time.sleep(2)
    yield Figure(
        f"Memory with {REQUESTS} requests of 31 MiB at once, {way}", max(samples), "MiB", at_most=1000
    )
    yield Figure("  Stored at the first try (the rest are asked to retry)", stored, "requests")
    yield Figure("  Memory that is still kept two seconds later", memory(product) - before, "MiB")
    yield Figure("  A quiet team's slowest request meanwhile", max(waits), "s", at_most=2)


# The kinds of heavy load.


@contextmanager
def slow_uploads(product: Product, count: int) -> Iterator[None]:
    """Clients that each send a byte of an OTLP request every second."""

    def trickle() -> None:
        for client in clients:
            with suppress(OSError):  # The server has ended it.
                client.send(b"x")

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count + 1024), hard))
    with ExitStack() as stack:
        start = _head(product, "POST /v1/traces", PROTOBUF | {"Content-Length": str(MIB)})
        clients = [stack.enter_context(_connect(product, start)) for _ in range(count)]
        with repeating(trickle, every=1):
            yield


@contextmanager
def paused_downloads(product: Product, path: str, count: int) -> Iterator[Counter[int]]:
    """Clients that read the status of an API path's answer, and no more. Gives the count of each status."""
    with ExitStack() as stack:
        request = _head(product, f"GET /api/v1{path}", {})
        clients = [stack.enter_context(_connect(product, request)) for _ in range(count)]
        yield Counter(int(client.recv(12, socket.MSG_WAITALL).split()[1]) for client in clients)


def large_request(size: int = REQUEST_BYTES) -> bytes:
    """One-span traces, just under the size. Protobuf messages that are joined make one message."""
    body = b""
    for batch in spans.make_batches(size // 1400, size=128):
        if len(body) + len(batch) <= size:
            body += batch
    return body


def send_at_once(product: Product, requests: Sequence[bytes], *, compress: bool = False) -> Counter[int]:
    """Sends each OTLP request to a source of its own, with no retry. Gives the count of each status."""
    packed = {body: gzip.compress(body, 1) if compress else body for body in set(requests)}
    encoding = "gzip" if compress else "identity"

    def send(number: int) -> int:
        headers = product.otlp_headers(f"{encoding}-{number}") | PROTOBUF | {"Content-Encoding": encoding}
        url, content = f"{product.url}/v1/traces", packed[requests[number]]
        return product.api.post(url, content=content, headers=headers).status_code

    with ThreadPoolExecutor(len(requests)) as pool:
        statuses = Counter(pool.map(send, range(len(requests))))
    assert set(statuses) <= {200, 429, 503}, statuses
    return statuses


def send_at_once_over_grpc(product: Product, requests: Sequence[bytes]) -> Counter[grpc.StatusCode]:
    address = product.launcher.wait_for_output(r"gRPC at (\S+)\n")[1]
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(EXPORT)
        calls = []
        for number, body in enumerate(requests):
            headers = product.otlp_headers(f"grpc-{number}")
            metadata = tuple((name.lower(), value) for name, value in headers.items())
            calls.append(export.future(body, metadata=metadata, timeout=600))
        return Counter(call.code() for call in calls)


# What is measured beside them.


@contextmanager
def quiet_requests(product: Product, key: str) -> Iterator[list[float]]:
    """Asks for /healthz and sends a span, again and again on new connections. Gives each one's seconds."""
    waits: list[float] = []
    headers = PROTOBUF | {"Authorization": f"Bearer {key}", "Connection": "close"}

    def ask() -> None:
        (span,) = spans.make_batches(1, seed=len(waits))
        waits.append(seconds(lambda: http.get("/healthz").raise_for_status()))
        waits.append(seconds(lambda: http.post("/v1/traces", content=span).raise_for_status()))

    with (
        httpx.Client(base_url=product.url, headers=headers, timeout=60, trust_env=False) as http,
        repeating(ask),
    ):
        yield waits


def memory(product: Product) -> float:
    """The MiB (PSS) of all of autopop's processes, without PostgreSQL's."""
    total = 0
    for process in product.processes():
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / MIB


@contextmanager
def repeating(action: Callable[[], object], *, every: float = 0.2) -> Iterator[None]:
    """Repeats the action in a thread while the block runs, and raises its error at the end."""
    stop = threading.Event()

    def repeat() -> None:
        action()
        while not stop.wait(every):
            action()

    with ThreadPoolExecutor(1) as pool:
        repeats = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        repeats.result()


def _head(product: Product, request_line: str, headers: Mapping[str, str]) -> bytes:
    lines = [
        f"{name}: {value}" for name, value in {"Host": "localhost", **product.headers, **headers}.items()
    ]
    return "\r\n".join([f"{request_line} HTTP/1.1", *lines, "", ""]).encode()


def _connect(product: Product, sent: bytes) -> socket.socket:
    address = urlsplit(product.url)
    client = socket.create_connection((address.hostname, address.port or 80), timeout=60)
    client.sendall(sent)
    return client
