"""The services that `up`, `web` and `worker` run."""

import errno
import os
import signal
import socket
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.http.request import split_domain_port

from autopop.server import cluster, heartbeats, tuning, web
from autopop.server.errors import LaunchError
from autopop.server.postgres import PrivatePostgres
from autopop.server.process import Process
from autopop.server.supervisor import Service

LOOPBACK_FOR_ANY = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Listener:
    """The web server's socket. The launcher holds it, so requests wait while the server restarts."""

    def __init__(self, host: str, port: int) -> None:
        is_ipv6 = ":" in host
        try:
            family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
            self.socket = socket.create_server((host, port), family=family, backlog=1024)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise LaunchError(f"Port {port} is already in use. Choose another with --port.") from None
            raise LaunchError(
                f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port."
            ) from None
        host = LOOPBACK_FOR_ANY.get(host, host or "127.0.0.1")
        self.address = f"{f'[{host}]' if is_ipv6 else host}:{self.socket.getsockname()[1]}"
        self.local_url = f"http://{self.address}"
        self.base_url = settings.BASE_URL if os.environ.get("AUTOPOP_BASE_URL") else self.local_url

    @staticmethod
    def add_arguments(parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1", help="address to listen on (%(default)s)")
        parser.add_argument("--port", default=8000, type=_port, help="port, or 0 for any (%(default)s)")

    def is_healthy(self) -> bool:
        try:
            with closing(HTTPConnection(self.address, timeout=2)) as client:
                client.request("GET", "/healthz", headers={"Host": "localhost"})
                return client.getresponse().status == 200
        except (OSError, HTTPException):
            return False


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError("must be a number from 0 to 65535")
    return int(text)


def load_web() -> None:
    # The price table too, or the first request to each process would wait for it.
    _load(settings.ROOT_URLCONF, "autopop.wsgi", "genai_prices.data", "genai_prices.data_snapshot")


def web_servers(listener: Listener) -> list[Service]:
    _use_base_url(listener.base_url)
    load_web()
    loads = [web.Load() for _ in range(settings.WEB_PROCESSES)]
    handles = [listener.socket.fileno()]
    return [
        _forked(f"web server {number}", partial(web.serve, listener.socket, own, loads), pass_fds=handles)
        for number, own in enumerate(loads, 1)
    ]


def clusters() -> list[Service]:
    _load("autopop.tasks")
    return [
        _forked(f"{name} cluster", partial(cluster.run, name), stop_signal=signal.SIGUSR1)
        for name in heartbeats.CLUSTERS
    ]


def database(postgres: PrivatePostgres | None) -> Service | None:
    return Service("database", postgres.start, postgres.process) if postgres else None


def demo(listener: Listener) -> Service:
    # -P keeps the current folder's files from being imported.
    command = [sys.executable, "-P", "-u", "-m", "autopop", "demo", "--url", listener.base_url]
    return Service("demo", partial(Process, command), runs_once=True)


def _use_base_url(url: str) -> None:
    """Without AUTOPOP_BASE_URL, the settings were read before the address was known."""
    os.environ["AUTOPOP_BASE_URL"] = settings.BASE_URL = url
    settings.ALLOWED_HOSTS.append(split_domain_port(urlsplit(url).netloc)[0])
    settings.CSRF_TRUSTED_ORIGINS = [url]


def _load(*modules: str) -> None:
    """Here and only once, for every fork to share."""
    with tuning.importing():
        for module in modules:
            import_module(module)


def _forked(name: str, function: Callable[[], None], **options: Any) -> Service:
    return Service(name, partial(Process, function, label=name, **options))


def announce(listener: Listener, first_admin_path: str | None) -> None:
    lines = [f"autopop is running at {listener.base_url}"]
    if first_admin_path:
        lines.append(f"Create the first admin with this one-time link: {listener.base_url}{first_admin_path}")
    if listener.base_url == listener.local_url and listener.socket.getsockname()[0] in LOOPBACK_FOR_ANY:
        lines.append("To let other machines in, set AUTOPOP_BASE_URL to the address that they will use.")
    print(*lines, sep="\n", flush=True)
