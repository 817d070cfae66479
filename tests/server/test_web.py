"""The HTTP server and its adapter, with two threads, in front of a small WSGI application."""

import gzip
import itertools
import socket
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from google.rpc.status_pb2 import Status

from autopop import limits
from autopop.server import admission, asgi, web
from autopop.server.downloads import Download

TIMEOUT_SECONDS = 1
HALF_AN_UPLOAD = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\n12345"
DOWNLOAD = b"GET /endless HTTP/1.1\r\nHost: x\r\n\r\n"
LARGE = bytes(range(256)) * 40_000

# Closing a response makes Django check its database connections.
pytestmark = pytest.mark.django_db


@pytest.fixture
def site(request):
    def endless():
        try:
            while True:
                site.chunks_made += 1
                yield b"x" * 2**20
        finally:
            site.stream_closed.set()

    def broken():
        yield b"The start"
        raise ValueError

    def hold():
        site.holding.release()
        site.let_go.wait(20)
        yield b"Done"

    def application(environ, start_response):
        request = WSGIRequest(environ)
        site.threads.add(threading.get_ident())
        if request.path == "/hold":
            return HttpResponse(hold())
        if request.path == "/slow-export":
            return Download(hold(), team_id=1)
        if request.path == "/large":
            return HttpResponse(LARGE)
        if stream := {"/endless": endless, "/broken": broken}.get(request.path):
            return StreamingHttpResponse(stream())
        seen = {
            "path": request.path,
            "body": request.body.decode("latin-1"),
            "headers": dict(request.headers),
        }
        return JsonResponse(seen | {"address": environ["REMOTE_ADDR"], "scheme": request.scheme})

    def send(data):
        client = stack.enter_context(socket.create_connection(listener.getsockname(), timeout=20))
        client.sendall(data)
        return client

    adapter = asgi.ASGIAdapter(application, threads=getattr(request, "param", 2), url_scheme="http")
    options = web.Worker.CONFIG_KWARGS | {"timeout_keep_alive": TIMEOUT_SECONDS, "log_config": None}
    server = uvicorn.Server(uvicorn.Config(adapter, **options))
    listener = web.SharedSocket(fileno=socket.create_server(("127.0.0.1", 0)).detach())
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    with ExitStack() as stack:
        http = stack.enter_context(httpx.Client(base_url=url, timeout=20, trust_env=False))
        site = SimpleNamespace(
            url=url, http=http, send=send, chunks_made=0, stream_closed=threading.Event(), threads=set()
        )
        site.config = server.config
        site.holding, site.let_go = threading.Semaphore(0), threading.Event()
        yield site
        site.let_go.set()
    server.should_exit = True
    thread.join(20)


@pytest.mark.parametrize("size", [10, asgi.MAX_BODY_BYTES_IN_MEMORY + 1])
def test_a_chunked_body_arrives_whole(site, size):
    assert site.http.post("/", content=iter([b"a" * size, b"b"])).json()["body"] == "a" * size + "b"


def test_a_body_arrives_with_an_offer_of_http2(site):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    assert site.http.post("/", content=b"hello", headers=headers).json()["body"] == "hello"


def test_a_path_is_decoded_and_loses_a_doubled_first_slash(site):
    assert site.http.get(f"{site.url}//v1/caf%C3%A9").json()["path"] == "/v1/café"


def test_a_charset_is_removed_but_a_multipart_boundary_is_kept(site):
    response = site.http.post("/", headers={"Content-Type": "multipart/form-data; charset=hex; boundary=x"})
    assert response.json()["headers"]["Content-Type"] == "multipart/form-data; boundary=x"


def test_proxy_headers_are_passed_on_but_not_trusted(site):
    headers = {"X-Forwarded-For": "192.0.2.1", "X_Forwarded_For": "192.0.2.2", "X-Forwarded-Proto": "https"}
    seen = site.http.get("/", headers=headers).json()
    assert seen["headers"]["X-Forwarded-For"] == "192.0.2.1"
    assert seen["address"] == "127.0.0.1"
    assert seen["scheme"] == "http"


@pytest.mark.parametrize(
    "rest", [b"Content-Length: 5\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n5\r\n12345"]
)
def test_a_body_over_the_limit_is_refused(site, monkeypatch, rest):
    monkeypatch.setattr(asgi, "MAX_BODY_BYTES", 4)
    assert site.send(b"POST / HTTP/1.1\r\nHost: x\r\n" + rest).recv(100).startswith(b"HTTP/1.1 413")


def test_one_client_is_served_by_one_thread(site):
    for _ in range(10):
        site.http.get("/")
    assert len(site.threads) == 1


def test_only_a_process_with_clients_leaves_others_time_to_accept_first(site, monkeypatch):
    waits = []
    monkeypatch.setattr(
        web, "time", SimpleNamespace(sleep=waits.append, monotonic=itertools.count(1).__next__)
    )
    site.http.get("/")
    assert waits == []
    site.send(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n").recv(100)
    assert waits != []


@pytest.mark.parametrize("request_bytes", [HALF_AN_UPLOAD, DOWNLOAD], ids=["uploads", "downloads"])
def test_slow_clients_hold_no_thread(site, request_bytes):
    for _ in range(20):
        site.send(request_bytes)
    assert site.http.get("/", timeout=0.8 * TIMEOUT_SECONDS).status_code == 200
    assert len(site.threads) <= 2


def test_a_stream_ends_when_its_client_leaves(site):
    with site.http.stream("GET", "/endless") as response:
        next(response.iter_bytes())
    assert site.stream_closed.wait(20)


def test_a_paused_download_is_not_made_ahead_and_times_out(site, caplog):
    site.send(DOWNLOAD)
    assert site.stream_closed.wait(20)
    assert site.chunks_made < 8
    assert "Ended a response to 127.0.0.1, because it stalled." in caplog.messages


def test_a_stream_that_fails_does_not_look_complete(site):
    with pytest.raises(httpx.RemoteProtocolError):
        site.http.get("/broken")


def test_an_idle_connection_is_closed_without_a_word(site, caplog):
    assert site.send(b"").recv(100) == b""
    assert caplog.messages == []


@pytest.mark.parametrize("request_bytes", [b"GET / HT", HALF_AN_UPLOAD])
def test_a_client_that_stops_sending_is_told_so_and_logged(site, request_bytes, caplog):
    assert site.send(request_bytes).recv(100).startswith(b"HTTP/1.1 408")
    assert site.threads == set()
    assert "Ended a request from 127.0.0.1, because it stalled." in caplog.messages


@pytest.mark.parametrize("start", [b"GET /", b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 999\r\n\r\n"])
def test_a_client_that_trickles_is_ended(site, start):
    client = site.send(start)
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(200):
            client.send(b"x")
            time.sleep(TIMEOUT_SECONDS / 10)


def test_an_upload_that_makes_progress_may_outlast_the_timeout(site):
    def pieces():
        for _ in range(8):
            time.sleep(TIMEOUT_SECONDS / 5)
            yield b"x" * asgi.PIECE_BYTES

    assert len(site.http.post("/", content=pieces()).json()["body"]) == 8 * asgi.PIECE_BYTES


def test_a_download_that_makes_progress_may_outlast_the_timeout(site):
    received = b""
    with site.http.stream("GET", "/large") as response:
        for piece in response.iter_bytes(len(LARGE) // 8):
            time.sleep(TIMEOUT_SECONDS / 5)
            received += piece
    assert received == LARGE


def test_the_time_that_django_takes_does_not_count_against_the_client(site):
    threading.Timer(1.5 * TIMEOUT_SECONDS, site.let_go.set).start()
    assert site.http.get("/hold").text == "Done"


@pytest.mark.parametrize(
    "request_bytes", [b"", HALF_AN_UPLOAD, DOWNLOAD], ids=["idle", "uploads", "downloads"]
)
def test_no_number_of_slow_clients_keeps_another_out(site, monkeypatch, request_bytes):
    monkeypatch.setattr(web, "MAX_CONNECTIONS", 60)
    site.config.timeout_keep_alive, site.config.limit_concurrency = 60, 120
    for _ in range(15):
        for _ in range(10):
            site.send(request_bytes)
        assert site.http.get("/", headers={"Connection": "close"}).status_code == 200
    assert len(web.TimeoutProtocol.instances) < 100


def test_the_slowest_client_gives_way_with_a_503_and_a_request_in_hand_never_does(site, monkeypatch):
    monkeypatch.setattr(web, "MAX_CONNECTIONS", 2)
    site.config.timeout_keep_alive = 60
    slow = site.send(HALF_AN_UPLOAD)
    in_hand = site.send(b"GET /hold HTTP/1.1\r\nHost: x\r\n\r\n")
    site.holding.acquire(timeout=20)
    assert site.http.get("/").status_code == 200
    assert slow.recv(100).startswith(b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 5")
    assert site.send(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n").recv(100).startswith(b"HTTP/1.1 200")
    site.let_go.set()
    assert in_hand.recv(100).startswith(b"HTTP/1.1 200")


def test_one_teams_slow_exports_leave_threads_for_others(site):
    for _ in range(4):
        site.send(b"GET /slow-export HTTP/1.1\r\nHost: x\r\n\r\n").recv(100)
    assert site.http.get("/", timeout=10).status_code == 200


@pytest.mark.parametrize("site", [4], indirect=True)
def test_one_keys_many_requests_leave_a_thread_for_others(site):
    for _ in range(10):
        site.send(b"GET /hold HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer busy\r\n\r\n")
    for _ in range(3):
        site.holding.acquire(timeout=20)
    assert site.http.get("/", timeout=10).status_code == 200


@pytest.fixture
def busy_site(site, monkeypatch):
    """A large request is in hand, and another has no room."""
    monkeypatch.setattr(admission, "SMALL_BYTES", 1000)
    monkeypatch.setattr(admission, "WAIT_SECONDS", 0.1)
    site.send(b"POST /hold HTTP/1.1\r\nHost: x\r\nContent-Length: 2000\r\n\r\n" + b"x" * 2000)
    site.holding.acquire(timeout=20)
    return site


@pytest.mark.parametrize(
    ("path", "content_type", "read"),
    [
        ("/api/v1/sources", "application/json", lambda response: response.json()["errors"][0]["message"]),
        ("/v1/traces", "application/json", lambda response: response.json()["message"]),
        (
            "/v1/traces",
            "application/x-protobuf",
            lambda response: Status.FromString(response.content).message,
        ),
        ("/t/team", "multipart/form-data", lambda response: response.text.strip()),
    ],
)
def test_a_large_request_with_no_room_is_asked_to_retry(busy_site, path, content_type, read):
    response = busy_site.http.post(path, content=b"x" * 2000, headers={"Content-Type": content_type})
    assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
    assert read(response) == admission.BUSY


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (gzip.compress(b"x" * 900), 200),
        (b"This is not gzip.", 200),
        (gzip.compress(b"x" * 2000), 503),
        (gzip.compress(b"x" * 2000) + gzip.compress(b"x"), 503),
    ],
    ids=["small", "damaged", "large", "with a small last member"],
)
def test_a_body_counts_as_what_it_unpacks_to(busy_site, body, status):
    assert busy_site.http.post("/", content=body, headers={"Content-Encoding": "gzip"}).status_code == status


def test_a_gzipped_body_arrives_as_it_was_sent(site):
    body = gzip.compress(b"hello")
    seen = site.http.post("/", content=body, headers={"Content-Encoding": "gzip"}).json()
    assert seen["body"].encode("latin-1") == body


def test_with_no_disk_a_large_request_is_asked_to_retry_and_a_large_response_is_still_sent(site, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/no/such/folder")
    assert site.http.post("/", content=b"x" * limits.MIB).status_code == 503
    assert site.http.get("/large").content == LARGE
