"""The HTTP server and its adapter, with two threads, in front of a small WSGI application."""

import itertools
import socket
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from django.core.handlers.wsgi import WSGIRequest
from django.http import JsonResponse, StreamingHttpResponse

from autopop.server import asgi, web

TIMEOUT_SECONDS = 1
HALF_AN_UPLOAD = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\n12345"
DOWNLOAD = b"GET /endless HTTP/1.1\r\nHost: x\r\n\r\n"

# Closing a response makes Django check its database connections.
pytestmark = pytest.mark.django_db


@pytest.fixture
def site():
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

    def application(environ, start_response):
        request = WSGIRequest(environ)
        site.threads.add(threading.get_ident())
        if stream := {"/endless": endless, "/broken": broken}.get(request.path):
            return StreamingHttpResponse(stream())
        seen = {"path": request.path, "body": request.body.decode(), "headers": dict(request.headers)}
        return JsonResponse(seen | {"address": environ["REMOTE_ADDR"], "scheme": request.scheme})

    def send(data):
        client = stack.enter_context(socket.create_connection(listener.getsockname(), timeout=20))
        client.sendall(data)
        return client

    adapter = asgi.ASGIAdapter(application, threads=2, url_scheme="http")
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
        yield site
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


@pytest.mark.skipif(sys.platform != "linux", reason="The timeout is a Linux socket option.")
def test_a_paused_download_is_not_made_ahead_and_times_out(site):
    site.send(DOWNLOAD)
    assert site.stream_closed.wait(20)
    assert site.chunks_made < 20


def test_a_stream_that_fails_does_not_look_complete(site):
    with pytest.raises(httpx.RemoteProtocolError):
        site.http.get("/broken")


@pytest.mark.parametrize("request_bytes", [b"", b"GET / HT", HALF_AN_UPLOAD])
def test_a_client_that_stops_sending_is_disconnected_unanswered(site, request_bytes):
    assert site.send(request_bytes).recv(100) == b""
    assert site.threads == set()
