"""Work on separate connections at the same time."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection


def together(*functions):
    """Call each on its own thread and connection, from the same moment."""
    start = threading.Barrier(len(functions))

    def call(function):
        start.wait()
        try:
            return function()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(call, functions))


def is_someone_blocked():
    with connection.cursor() as locks:
        locks.execute("SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)")
        return locks.fetchone()[0]
