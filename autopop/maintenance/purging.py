"""Deletes big things in the background. Their owner goes at once, and with it every way to reach them."""

import logging
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.db.models import Model

from autopop.db import clock, leases, queue
from autopop.models import Purge, Session, Trace

logger = logging.getLogger(__name__)

PAUSE_AFTER_CRASHES = timedelta(hours=1)
BATCH_RECORDS = 20_000
BATCH_SESSIONS = 500  # or traces, each of which takes its messages or spans with it


def later(model: type[Model], **lookups: Any) -> None:
    """An index must answer the lookups, or each batch would read the whole table."""
    Purge.objects.create(model=model._meta.label, lookups=lookups)
    queue.wake(queue.PURGE)


def sweep() -> None:
    if Purge.objects.exists():
        queue.wake(queue.PURGE)


def step() -> None:
    """Delete one batch of the oldest purge that is not paused."""
    ready = Purge.objects.exclude(leased_until__gt=clock.now())
    if (purge := ready.first()) is None:
        return
    with leases.atomic(Purge, purge.pk):
        purge = ready.filter(pk=purge.pk).locked().first()
        if purge and purge.keeps_crashing:
            # These records must go, so the purge is never given up. It only lets the others go first.
            logger.error("Purge %s is paused. %s", purge.pk, purge.crash_message(f"deleting {purge.model}"))
            ready.filter(pk=purge.pk).update(leased_until=clock.now() + PAUSE_AFTER_CRASHES)
        elif purge:
            _delete_batch(purge)
        queue.wake(queue.PURGE)


def _delete_batch(purge: Purge) -> None:
    model = apps.get_model(purge.model)
    size = BATCH_SESSIONS if model in (Session, Trace) else BATCH_RECORDS
    ids = list(model._base_manager.filter(**purge.lookups).values_list("pk", flat=True)[:size])
    model._base_manager.filter(pk__among=ids).delete()
    if len(ids) < size:
        purge.delete()
