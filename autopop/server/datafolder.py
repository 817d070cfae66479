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
class Owner:
    """What the lock's holder tells the processes that find it taken."""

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
        self._handle = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._handle)

    def try_to_take(self, owner: Owner) -> bool:
        """Takes the lock if it is free. Its holder may call this again, to update what others are told."""
        if taken := try_lock(self._handle):
            os.ftruncate(self._handle, 0)
            os.pwrite(self._handle, json.dumps(asdict(owner)).encode(), 0)
        return taken

    def owner(self) -> Owner | None:
        try:
            return Owner(**json.loads(os.pread(self._handle, 4096, 0)))
        except ValueError:
            return None  # It is being written.
