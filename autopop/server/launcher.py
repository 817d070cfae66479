"""The services that `up`, `web` and `worker` run."""

import errno
import os
import signal
import socket
import sys
from argparse import ArgumentParser, ArgumentTypeError
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException
from typing import Any

from django.conf import settings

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


def web(listener: Listener) -> Service:
    os.environ["AUTOPOP_BASE_URL"] = listener.base_url
    handle = listener.socket.fileno()
    return Service("web server", partial(_python, "autopop.server.web", str(handle), pass_fds=[handle]))


def clusters() -> list[Service]:
    def start(name: str) -> Process:
        environment = {**os.environ, "Q_CLUSTER_NAME": name}
        return _python("autopop.server.cluster", name, env=environment, stop_signal=signal.SIGUSR1)

    return [Service(f"{name} cluster", partial(start, name)) for name in ("quick", "slow")]


def database(postgres: PrivatePostgres | None) -> Service | None:
    return Service("database", postgres.start, postgres.process) if postgres else None


def demo(listener: Listener) -> Service:
    return Service("demo", partial(_python, "autopop", "demo", "--url", listener.base_url), runs_once=True)


def _python(module: str, *arguments: str, **options: Any) -> Process:
    # -P keeps the current folder's files from being imported.
    return Process([sys.executable, "-P", "-u", "-m", module, *arguments], **options)


def announce(listener: Listener, first_admin_path: str | None) -> None:
    lines = [f"autopop is running at {listener.base_url}"]
    if first_admin_path:
        lines.append(f"Create the first admin with this one-time link: {listener.base_url}{first_admin_path}")
    if listener.base_url == listener.local_url and listener.socket.getsockname()[0] in LOOPBACK_FOR_ANY:
        lines.append("To let other machines in, set AUTOPOP_BASE_URL to the address that they will use.")
    print(*lines, sep="\n", flush=True)
