"""Bounds the exports that a web process sends at once, because even a paused one holds a batch of rows."""

from collections.abc import Iterator
from threading import Lock
from typing import Any, ClassVar
from weakref import WeakSet

from django.http import StreamingHttpResponse

from autopop import limits
from autopop.errors import Throttled, Unavailable


class Download(StreamingHttpResponse):
    """A streamed response that counts against the limits until it is closed."""

    _open: ClassVar[WeakSet["Download"]] = WeakSet()
    _lock = Lock()

    def __init__(self, chunks: Iterator[bytes], *, team_id: int, **options: Any) -> None:
        super().__init__(chunks, **options)
        self.team_id = team_id
        with self._lock:
            if sum(each.team_id == team_id for each in self._open) >= limits.MAX_TEAM_DOWNLOADS:
                raise Throttled(
                    f"This team has {limits.MAX_TEAM_DOWNLOADS} downloads in progress. Try again when one "
                    "has ended. The limit is the setting AUTOPOP_MAX_TEAM_DOWNLOADS."
                )
            if len(self._open) >= limits.MAX_DOWNLOADS:
                raise Unavailable(
                    "The server is busy with other downloads. Try again in a few seconds. "
                    "The limit is the setting AUTOPOP_MAX_DOWNLOADS."
                )
            self._open.add(self)

    def close(self) -> None:
        with self._lock:
            self._open.discard(self)
        super().close()
