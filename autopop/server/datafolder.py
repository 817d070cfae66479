"""The folder that holds the private database and the keys, and the lock that gives it one owner at a time."""

import os
from pathlib import Path

import platformdirs


def path() -> Path:
    default = "/var/lib/autopop" if os.geteuid() == 0 else platformdirs.user_data_dir("autopop")
    return Path(os.environ.get("AUTOPOP_DATA_DIR") or default).expanduser().resolve()
