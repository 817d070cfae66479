"""The installation's two secret keys. Each comes from the environment, or else from the data folder."""

import base64
import os
import re
import secrets
from pathlib import Path

from autopop.server.errors import LaunchError

SECRET_KEY = "AUTOPOP_SECRET_KEY"
ENCRYPTION_KEY = "AUTOPOP_ENCRYPTION_KEY"
FILES = {SECRET_KEY: "secret_key", ENCRYPTION_KEY: "encryption_key"}
HOW_TO_MAKE_ONE = "Make a key with: openssl rand -base64 32"


def generate() -> str:
    """32 random bytes, written as a Fernet key."""
    return base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()


def for_fernet(key: str) -> str:
    """openssl writes the other of base64's two alphabets, which Fernet refuses."""
    return key.replace("+", "-").replace("/", "_")


def store_missing(folder: Path) -> None:
    for name, file in FILES.items():
        if not os.environ.get(name) and not (folder / file).exists():
            draft = folder / f"{file}.new"
            draft.touch(mode=0o600)
            with draft.open("w") as stream:
                print(generate(), file=stream, flush=True)
                os.fsync(stream)
            draft.rename(folder / file)


def load_stored(folder: Path) -> None:
    """Puts the stored keys into the environment, where child processes find them too."""
    for name, file in FILES.items():
        if not os.environ.get(name) and os.access(folder / file, os.R_OK):
            os.environ[name] = (folder / file).read_text().strip()


def require() -> None:
    if missing := [name for name in FILES if not os.environ.get(name)]:
        raise LaunchError(
            f"Set {' and '.join(missing)}, the same for every process that shares the database. "
            f"{HOW_TO_MAKE_ONE}"
        )
    if not re.fullmatch(r"[A-Za-z0-9_+/-]{43}=", os.environ[ENCRYPTION_KEY]):
        raise LaunchError(f"{ENCRYPTION_KEY} must be a Fernet key: 32 bytes in base64. {HOW_TO_MAKE_ONE}")
