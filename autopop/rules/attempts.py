"""Counts the workers that die at a piece of work, so that work which always kills them comes to an end.

An attempt is marked in a commit of its own, and the work's commit clears the count.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django import db
from django.core.exceptions import ValidationError
from django.db import connection

from autopop.errors import is_outage
from autopop.models import Backfill, Rule

OUTAGE_SECONDS = 60

# Only a crash of the database can lose the mark, and that is not to count. So it need not wait for the disk.
_MARK = """
UPDATE {table} SET attempts = attempts + 1
WHERE id = (SELECT id FROM {table} WHERE id = %s AND {is_live} FOR NO KEY UPDATE SKIP LOCKED)
RETURNING set_config('synchronous_commit', 'off', true)
"""
_IS_LIVE = {Rule: "is_enabled", Backfill: "status = 'running'"}


class WorkersStopped(ValidationError):
    def __init__(self, times: int) -> None:
        super().__init__(
            f"Workers stopped {times} times in a row while reading the same sessions. "
            "They may be out of memory or time: see the server's log."
        )


@contextmanager
def marked(model: type[Rule | Backfill], pk: int) -> Iterator[bool]:
    """Enter this outside any transaction. It gives False, with no mark, if the work is locked or over."""
    with connection.cursor() as cursor:
        cursor.execute(_MARK.format(table=model._meta.db_table, is_live=_IS_LIVE[model]), [pk])
        is_marked = bool(cursor.rowcount)
    try:
        yield is_marked
    except db.Error as error:
        if is_marked and is_outage(error):
            _clear_after_outage(model, pk)
        raise


def check(work: Rule | Backfill, *, limit: int) -> None:
    """Raise if too many attempts came before this one. The caller has locked the work, and saves it."""
    earlier, work.attempts = work.attempts - 1, 0
    if earlier >= limit:
        raise WorkersStopped(earlier)


def clear(model: type[Rule | Backfill], pk: int) -> None:
    model.objects.filter(pk=pk).update(attempts=0)


def _clear_after_outage(model: type[Rule | Backfill], pk: int) -> None:
    """The worker can do nothing else until the database is back."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while time.monotonic() < deadline:
        with suppress(db.OperationalError, db.InterfaceError):
            clear(model, pk)
            return
        connection.close()
        time.sleep(0.25)
