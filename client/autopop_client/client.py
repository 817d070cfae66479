"""The client's public face."""

import os
from collections.abc import Mapping
from typing import Any

from autopop_client.connection import Connection, encode
from autopop_client.errors import AutopopError


class Client:
    """A connection to one team in autopop. Threads can share it.

    `url` and `key` default to AUTOPOP_URL and AUTOPOP_KEY. `timeout` is the seconds to wait for one answer,
    and `retry_seconds` is how long a request is tried again after transient errors.
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 60,
        retry_seconds: float = 60,
    ) -> None:
        url = (url or os.environ.get("AUTOPOP_URL", "")).strip().rstrip("/").removesuffix("/api/v1")
        key = (key or os.environ.get("AUTOPOP_KEY", "")).strip()
        if not url.startswith(("http://", "https://")):
            raise AutopopError("Set AUTOPOP_URL to autopop's address, such as http://127.0.0.1:8000.")
        if not (key and key.isascii() and key.isprintable()):
            raise AutopopError("Set AUTOPOP_KEY to an API key. `autopop create_key TEAM` makes one.")
        self._connection = Connection(url, key, timeout=timeout, retry_seconds=retry_seconds)

    def request(
        self, method: str, path: str, *, json: Any = None, params: Mapping[str, Any] | None = None
    ) -> Any:
        """Calls any path under /api/v1, and returns the decoded answer."""
        content = None if json is None else encode(json)
        return self._connection.request(method.upper(), path, params=params, content=content)
