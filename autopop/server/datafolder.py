"""The folder that holds the private database and the keys, and the lock that gives it one owner."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import platformdirs

from autopop.server.postgres import try_lock


def path() -> Path:
    default = "/var/lib/autopop" if os.geteuid() == 0 else platformdirs.user_data_dir("autopop")
    return Path(os.environ.get("AUTOPOP_DATA_DIR") or default).expanduser().resolve()


@dataclass(frozen=True)
class LockHolder:
    """Is written into the lock's file, for the processes that find the lock taken."""

    command: str
    pid: int
    has_private_database: bool
    is_ready: bool = False

    def __str__(self) -> str:
        return f"`autopop {self.command}` (process {self.pid})"


class Lock:
    """Held by the process that may start the private database and write the keys."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = os.fdopen(os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
        # A fork that kept the file open would keep the lock after this process had died.
        os.register_at_fork(after_in_child=self._file.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def try_acquire(self, holder: LockHolder) -> bool:
        """Takes the lock if it is free. Its holder may call this again, to update what others are told."""
        if taken := try_lock(self._file.fileno()):
            os.ftruncate(self._file.fileno(), 0)
            os.pwrite(self._file.fileno(), json.dumps(asdict(holder)).encode(), 0)
        return taken

    def holder(self) -> LockHolder | None:
        try:
            return LockHolder(**json.loads(os.pread(self._file.fileno(), 4096, 0)))
        except ValueError:
            return None  # The holder is writing the file.
