"""The web server's process. Its argument is the number of a listening socket that it inherits."""

import signal
import socket
import sys
from importlib import import_module
from urllib.parse import urlsplit

import waitress
from django.conf import settings

from autopop import limits
from autopop.server import logs
from autopop.server.tuning import tune_interpreter
from autopop.wsgi import application


def serve(listener: socket.socket) -> None:
    # On this exception waitress lets the requests in hand finish.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    import_module(settings.ROOT_URLCONF)  # now, so that the first visitor does not wait
    logs.log_uncaught()
    tune_interpreter()
    waitress.serve(
        application,
        sockets=[listener],
        threads=settings.WEB_THREADS,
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


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
