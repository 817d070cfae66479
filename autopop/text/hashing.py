"""Hashes that identify a row, session or user without keeping any text."""

import hashlib
from uuid import UUID

from autopop.text import jsontext


def hash_of(data: bytes) -> UUID:
    return UUID(bytes=hashlib.sha256(data).digest()[:16])


def identity_of(*parts: object) -> UUID:
    return hash_of(jsontext.encode(parts))


def session_key(source_id: int, session_id: str) -> UUID:
    return _md5(f"{source_id}/{session_id}")


def user_key(user: str) -> UUID:
    return _md5(user)


def _md5(text: str) -> UUID:
    # MD5 is the only hash that Postgres can compute and cast to a UUID, which `datasets/origins.py`
    # relies on.
    return UUID(bytes=hashlib.md5(text.encode(), usedforsecurity=False).digest())
