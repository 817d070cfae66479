"""Connects signals, which let a lower layer reach a higher one without importing it."""

from contextlib import suppress
from typing import Any

from django.db import OperationalError, transaction
from django.db.models.signals import m2m_changed, post_save, pre_delete
from django.dispatch import receiver
from django_q.signals import post_spawn

from autopop.alerts import incidents
from autopop.datasets.append import rows_appended, rows_superseded
from autopop.db import queue
from autopop.maintenance import erasure
from autopop.models import Flag, RowVector, Rule, Source
from autopop.notes.moves import move_notes
from autopop.rules import orphans, skipped_items
from autopop.runs import totals
from autopop.traffic.moves import TurnRef, turns_moved
from autopop.traffic.tombstones import erased_sessions_resent


@receiver(rows_appended)
def wake_configs(dataset_id: int, **_: Any) -> None:
    queue.wake(queue.START_DUE_RUNS, dataset_id)


@receiver(rows_superseded)
def withdraw_results(dataset_id: int, row_ids: list[int], **_: Any) -> None:
    totals.withdraw(dataset_id=dataset_id, row_ids=row_ids)


@receiver(rows_superseded)
def reconsider_duplicates(row_ids: list[int], **_: Any) -> None:
    skipped_items.mark_outdated(row_ids=row_ids)


@receiver(rows_superseded)
def delete_vectors(row_ids: list[int], **_: Any) -> None:
    RowVector.objects.filter(row_id__among=row_ids).delete()


@receiver(erased_sessions_resent)
def erase_resent_sessions(source: Source, session_ids: list[str], **_: Any) -> None:
    transaction.on_commit(lambda: erasure.erase_sessions_if_stored(source, session_ids))


@receiver(turns_moved)
def move_rows_and_notes(
    source_id: int, moves: list[tuple[TurnRef, TurnRef]], emptied: dict[int, int | None], **_: Any
) -> None:
    orphans.move_rows(source_id=source_id, moves=moves, emptied=emptied)
    move_notes(moves, emptied)


@receiver(pre_delete, sender=Rule)
@receiver(pre_delete, sender=Source)
def close_alerts(instance: Rule | Source, **_: Any) -> None:
    kind = "Rule" if isinstance(instance, Rule) else "Source"
    incidents.close(instance.alerts.all(), f"{kind} {instance} was deleted.")


# A new worker may be replacing one that died during a task, and a changed flag may allow waiting work.
@receiver(post_spawn)
@receiver(post_save, sender=Flag)
@receiver(m2m_changed, sender=Flag.teams.through)
def wake_sweep(**_: Any) -> None:
    with suppress(OperationalError):  # The broker sweeps when the database is back.
        queue.wake(queue.SWEEP)
