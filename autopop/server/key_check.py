"""The database remembers a digest of its encryption key, so that no process works with another key."""

import hashlib

from django.db import connection

from autopop.server import keys
from autopop.server.errors import LaunchError

TABLE = "autopop_key_digest"


def digest(key: str) -> str:
    return hashlib.sha256(keys.for_fernet(key).encode()).hexdigest()


def stored() -> str | None:
    if TABLE not in connection.introspection.table_names():
        return None
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT max(digest) FROM {TABLE}")
        found: str | None = cursor.fetchone()[0]
    return found


def require(key: str) -> None:
    """The first key that a database meets becomes its key."""
    if not key or TABLE not in connection.introspection.table_names():
        return
    if stored() is None:
        with connection.cursor() as cursor:
            cursor.execute(f"INSERT INTO {TABLE} (digest) VALUES (%s) ON CONFLICT DO NOTHING", [digest(key)])
    if stored() != digest(key):
        raise LaunchError(
            f"This encryption key is not the database's. Set {keys.ENCRYPTION_KEY} to the key that its other "
            "processes use, or put back the data folder's `encryption_key`. "
            "If that key is lost, run `autopop accept_new_key`."
        )


def replace(key: str) -> None:
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {TABLE} (digest) VALUES (%s) "
            "ON CONFLICT (id) DO UPDATE SET digest = excluded.digest",
            [digest(key)],
        )
