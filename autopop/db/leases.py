"""Claiming background work, and counting the workers that die at it.

A worker commits a lease on a `LeasedModel` before it starts, and releases the lease when it stops. So a claim
that finds an old lease knows that the last attempt never ended, and counts a crash:

    worker A claims, and is killed     lease=A     crashes=0
    worker B claims, and is killed     lease=B     crashes=1
    worker C claims                    lease=C     crashes=2
    worker C commits and releases      lease=None  crashes=0

After a claim the caller checks `keeps_crashing`, and if so fails the work in a way that people can see.

Work that spans several transactions uses `claim`, `renew` and `release`. Work that is one transaction uses
`atomic`.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar
from uuid import uuid4

from django import db
from django.db import connection, transaction
from django.db.models import Case, F, QuerySet, When

from autopop.db import clock, prepared, queue
from autopop.errors import is_outage
from autopop.models.base import LeasedModel

Work = TypeVar("Work", bound=LeasedModel)

FREE = {"lease": None, "leased_until": None, "crashes": 0}
OUTAGE_SECONDS = 60

# Every run of a rule makes these, so they are prepared. The claim does not wait for the disk: only a
# crash of the database can lose it, and that is not the work's fault.
_CLAIM_UNLESS_LOCKED = """
UPDATE {table} SET lease = %s, crashes = crashes + (lease IS NOT NULL)::int
WHERE id = (SELECT id FROM {table} WHERE id = %s FOR NO KEY UPDATE SKIP LOCKED)
RETURNING set_config('synchronous_commit', 'off', true)
"""
_RELEASE = "UPDATE {table} SET lease = NULL, crashes = 0 WHERE id = %s"


def claim(work: QuerySet[Work], *, task: queue.Task | None, **changes: object) -> Work | None:
    """Lease the one record in `work` and save `changes` on it. Returns None if it is taken or gone.

    Whoever has the lease, `task` is woken when it expires, in case that worker has died by then.
    """
    now, lease = clock.now(), uuid4()
    work.exclude(leased_until__gt=now).update(
        lease=lease,
        leased_until=now + work.model.LEASE_TIME,
        crashes=F("crashes") + Case(When(lease=None, then=0), default=1),
        **changes,
    )
    record = work.first()
    if record and task:
        queue.wake(task, record.pk, at=record.leased_until)
    return record if record and record.lease == lease else None


def held(record: Work) -> QuerySet[Work]:
    """Selects the record only while its lease is still this worker's."""
    return type(record)._base_manager.filter(pk=record.pk, lease=record.lease)


def renew(record: LeasedModel, *, has_progressed: bool, **changes: object) -> bool:
    """Extend the lease and save `changes`, or return False if it is lost. Progress resets the crash count."""
    if has_progressed:
        changes["crashes"] = 0
    return bool(held(record).update(leased_until=clock.now() + record.LEASE_TIME, **changes))


def release(record: LeasedModel, **changes: object) -> None:
    """End the attempt and save `changes`. Does nothing if the lease is lost."""
    held(record).update(**FREE | changes)


@contextmanager
def atomic(model: type[LeasedModel], pk: int, *, is_claimed: bool = False) -> Iterator[bool]:
    """Claim the record, and run the block in a transaction whose commit releases it.

    The block must lock the record. That lock keeps other workers out, so this lease needs no expiry time, and
    the work can resume as soon as its worker dies. If the record is locked already, the block runs without
    a lease and is given False.

    An exception leaves the lease in place. Pass `is_claimed` to go on with that same attempt.
    """
    table = model._meta.db_table
    is_claimed = is_claimed or bool(prepared.rows(_CLAIM_UNLESS_LOCKED.format(table=table), uuid4(), pk))
    try:
        with transaction.atomic():
            yield is_claimed
            if is_claimed:
                prepared.rows(_RELEASE.format(table=table), pk)
    except db.Error as error:
        if is_claimed and is_outage(error):
            _release_after_outage(table, pk)
        raise


def _release_after_outage(table: str, pk: int) -> None:
    """An outage must not count as a crash. The worker can do nothing else meanwhile, so it waits here."""
    deadline = time.monotonic() + OUTAGE_SECONDS
    while time.monotonic() < deadline:
        with suppress(db.OperationalError, db.InterfaceError):
            prepared.rows(_RELEASE.format(table=table), pk)
            return
        connection.close()
        time.sleep(0.25)
