"""Requests to the REST API, with retries."""

import json
import logging
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, is_dataclass
from datetime import date
from decimal import Decimal
from email.utils import parsedate_to_datetime
from enum import Enum
from pathlib import PurePath
from typing import Any
from urllib.parse import quote
from uuid import UUID

import httpx

from autopop_client.errors import ApiError, AutopopError, Unreachable, is_explained

__tracebackhide__ = is_explained

logger = logging.getLogger("autopop_client")

# The request was turned away unread, so even one that must not happen twice can be sent again.
NOT_STARTED_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
NOT_STARTED_STATUSES = frozenset({408, 429, 503})
ATTEMPTS_ON_STATUS_500 = 3
ATTEMPTS_BEFORE_A_WARNING = 4
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 15.0
PAGE_SIZE = 1000


class Connection:
    def __init__(self, url: str, key: str, *, timeout: float, retry_seconds: float) -> None:
        self.url = url
        self._retry_seconds = retry_seconds
        self._key = key
        self._timeout = timeout
        self._clients: dict[int, httpx.Client] = {}

    def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] | None = None,
        content: bytes | None = None,
        content_type: str = "application/json",
        as_bytes: bool = False,
        repeatable: bool = False,
        keep_trying: Callable[[AutopopError], bool] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Returns the decoded answer or, with `as_bytes`, the body of one that has `content_type`.

        A request is `repeatable` if sending it twice does no harm, as with any GET or PUT. After a transient
        error it is tried again for `retry_seconds` or, if that is given, for as long as `keep_trying` says.
        """
        repeatable = repeatable or method in ("GET", "PUT")
        given = {name: value for name, value in (params or {}).items() if value is not None}
        deadline = time.monotonic() + self._retry_seconds
        backoff, attempts = FIRST_PAUSE_SECONDS, 0
        failure: AutopopError
        while True:
            attempts += 1
            pause = random.uniform(backoff / 2, backoff)
            try:
                response = self._http().request(
                    method,
                    path,
                    params=given or None,
                    content=content,
                    headers={"Content-Type": content_type},
                    timeout=timeout or self._timeout,
                )
            except httpx.RequestError as error:
                failure = Unreachable(f"autopop at {self.url} did not answer: {error!r}")
                is_transient = repeatable or isinstance(error, NOT_STARTED_ERRORS)
            else:
                if response.is_success:
                    # A proxy's sign-in page must not pass for the file.
                    is_file = as_bytes and response.headers.get("Content-Type", "").startswith(content_type)
                    return response.content if is_file else self._decode(response)
                failure = self._failure(response)
                is_transient = _is_transient(response.status_code, repeatable, attempts)
                pause = max(pause, _retry_after(response))
            if not is_transient:
                raise failure
            if not (keep_trying(failure) if keep_trying else time.monotonic() + pause < deadline):
                raise failure
            if attempts == ATTEMPTS_BEFORE_A_WARNING and not keep_trying:
                logger.warning("Trying again for up to %g s. %s", self._retry_seconds, failure)
            time.sleep(pause)
            backoff = min(backoff * 2, LONGEST_PAUSE_SECONDS)

    def items(self, path: str, params: Mapping[str, Any] | None = None) -> Iterator[Any]:
        """Yields every item of a list, and reads a page only when it is needed."""
        cursor = None
        while True:
            page = self.request("GET", path, params={"limit": PAGE_SIZE, **(params or {}), "cursor": cursor})
            yield from page["items"]
            if (cursor := page["next"]) is None:
                return

    def close(self) -> None:
        if client := self._clients.pop(os.getpid(), None):
            client.close()

    def _http(self) -> httpx.Client:
        # A forked process must neither use nor close its parent's sockets.
        if (client := self._clients.get(os.getpid())) is None:
            headers = {"Authorization": f"Bearer {self._key}", "User-Agent": "autopop-client"}
            client = httpx.Client(base_url=f"{self.url}/api/v1", headers=headers)
            self._clients[os.getpid()] = client
        return client

    def _decode(self, response: httpx.Response) -> Any:
        try:
            return None if response.status_code == 204 else response.json()
        except ValueError:
            raise AutopopError(f"{self.url} did not answer with JSON. Is it autopop's address?") from None

    def _failure(self, response: httpx.Response) -> ApiError:
        try:
            body = response.json()
            problems = [(each["field"], each["message"]) for each in body["errors"]]
            detail = body["detail"]
        except (ValueError, LookupError, TypeError):
            problems, detail = [], f"This answer is not autopop's. Check {self.url}, and any proxy before it."
        if response.has_redirect_location:
            detail = f"It redirects to {response.headers['Location']}. Set AUTOPOP_URL to the final address."
        request = response.request
        message = f"{detail} ({response.status_code} from {request.method} {request.url.path})"
        return ApiError(message, response.status_code, problems)


def is_web_address(url: str) -> bool:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        return False
    return parsed.scheme in ("http", "https") and bool(parsed.host)


def path_of(*parts: str | int) -> str:
    """Joins names and ids into a path, whatever characters they hold."""
    return "".join("/" + quote(str(part), safe="").replace(".", "%2E") for part in parts)


def encode(value: Any) -> bytes:
    """Makes JSON, or raises TypeError, ValueError or RecursionError for what JSON cannot hold."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)
    return text.encode(errors="backslashreplace")  # That writes a lone surrogate as JSON's own escape.


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # The OpenAI and Anthropic SDKs answer with Pydantic models.
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, UUID | Decimal | PurePath):
        return str(value)
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays have it.
        return value.tolist()
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


def _is_transient(status: int, repeatable: bool, attempts: int) -> bool:
    if status == 500:  # The request itself may be the cause, and then no wait helps.
        return repeatable and attempts < ATTEMPTS_ON_STATUS_500
    return status in NOT_STARTED_STATUSES or (repeatable and status > 501)


def _retry_after(response: httpx.Response) -> float:
    header = response.headers.get("Retry-After", "")
    if header.isdecimal():
        return float(header)
    try:
        return parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0
