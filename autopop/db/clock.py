"""The database's clock, and time limits on queries."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from django.db import OperationalError, connection, transaction
from psycopg.errors import QueryCanceled

from autopop.db import prepared
from autopop.errors import TooSlow


def now() -> datetime:
    """The database's time, which every process and machine agrees on."""
    moment: datetime = prepared.rows("SELECT clock_timestamp()")[0][0]
    return moment


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Cut off any query that takes longer. Only for reading: whatever is written inside is undone."""
    try:
        with transaction.atomic():
            with connection.cursor() as cursor:
                cursor.execute("SET LOCAL statement_timeout = %s", [max(1, int(seconds * 1000))])
            yield
            # In a longer transaction, only a rollback ends the setting.
            transaction.set_rollback(True)
    except OperationalError as error:
        if isinstance(error.__cause__, QueryCanceled):
            raise TooSlow(seconds) from None
        raise


def in_utc(moment: datetime) -> datetime:
    """A time that names no zone is taken to be in UTC."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def start_of_day(moment: datetime) -> datetime:
    """Daily limits go by UTC, wherever a team is."""
    return moment.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
