"""Deletes big things in the background. Their owner goes at once, and with it every way to reach them."""

from typing import Any

from django.apps import apps
from django.db import transaction
from django.db.models import Model

from autopop.db import queue
from autopop.models import Purge, Session, Trace

BATCH_RECORDS = 20_000
BATCH_SESSIONS = 500  # or traces, each of which takes its messages or spans with it


def later(model: type[Model], **lookups: Any) -> None:
    """An index must answer the lookups, or each batch would read the whole table."""
    Purge.objects.create(model=model._meta.label, lookups=lookups)
    queue.wake(queue.PURGE)


def sweep() -> None:
    if Purge.objects.exists():
        queue.wake(queue.PURGE)


@transaction.atomic
def step() -> None:
    purge = Purge.objects.select_for_update(skip_locked=True).order_by("pk").first()
    if purge is None:
        return
    model = apps.get_model(purge.model)
    size = BATCH_SESSIONS if model in (Session, Trace) else BATCH_RECORDS
    ids = list(model._base_manager.filter(**purge.lookups).values_list("pk", flat=True)[:size])
    model._base_manager.filter(pk__among=ids).delete()
    if len(ids) < size:
        purge.delete()
    queue.wake(queue.PURGE)
