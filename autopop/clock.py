from datetime import datetime

from django.db import connection


def now() -> datetime:
    """The database's time, which every process and machine agrees on."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT clock_timestamp()")
        moment: datetime = cursor.fetchone()[0]
    return moment
