"""Finds the machine's own PostgreSQL programs. It uses only the standard library, for scripts/install.py."""

import os
import re
import shutil
import subprocess
from pathlib import Path

OLDEST_VERSION = 15
USUAL_FOLDERS = [
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
]


def installed() -> dict[int, Path]:
    """Returns the folder of programs for each major version that is new enough."""
    found: dict[int, Path] = {}
    for folder in _candidates():
        if (folder / "initdb").is_file() and (folder / "postgres").is_file():
            found.setdefault(_major_version(folder), folder)
    return {version: folder for version, folder in found.items() if version >= OLDEST_VERSION}


def _candidates() -> list[Path]:
    if chosen := os.environ.get("AUTOPOP_POSTGRES_BIN"):
        return [Path(chosen).resolve()]
    on_path = [Path(initdb).resolve().parent] if (initdb := shutil.which("initdb")) else []
    return on_path + [folder for pattern in USUAL_FOLDERS for folder in Path("/").glob(pattern)]


def _major_version(folder: Path) -> int:
    answer = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True)
    number = re.search(r"\d+", answer.stdout)
    return int(number[0]) if number else 0
