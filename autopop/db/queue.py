"""Wakes background tasks. All state is in the database, so a lost or repeated wake-up does no harm."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from django.db import transaction
from django.db.models.functions import Now

from autopop.db import prepared
from autopop.models import Wakeup


class Task(NamedTuple):
    path: str
    cluster: str = "quick"


SWEEP = Task("autopop.tasks.sweep")
DERIVE_TRACES = Task("autopop.tasks.derive_traces")
WAKE_RULES = Task("autopop.tasks.wake_rules")
RUN_RULE = Task("autopop.tasks.run_rule")
RUN_BACKFILL = Task("autopop.tasks.run_backfill")
RUN_SLOW_RULE = Task("autopop.tasks.run_slow_rule", cluster="slow")
RUN_SLOW_BACKFILL = Task("autopop.tasks.run_slow_backfill", cluster="slow")
START_DUE_RUNS = Task("autopop.tasks.start_due_runs")
PURGE = Task("autopop.tasks.purge", cluster="slow")
APPLY_RETENTION = Task("autopop.tasks.apply_retention", cluster="slow")
MASK_DATASET = Task("autopop.tasks.mask_dataset", cluster="slow")
TAKE_SAMPLE = Task("autopop.tasks.take_sample", cluster="slow")
CHECK_SCORES = Task("autopop.tasks.check_scores")
EXPLAIN_ALERT = Task("autopop.tasks.explain_alert", cluster="slow")
DELIVER = Task("autopop.tasks.deliver", cluster="slow")
RUN_JOB = Task("autopop.tasks.run_job")
RUN_HEAVY_JOB = Task("autopop.tasks.run_heavy_job", cluster="slow")
RUN_IMPORT = Task("autopop.tasks.run_import", cluster="slow")
READ_LABELS = Task("autopop.tasks.read_labels", cluster="slow")
MAKE_REPORT = Task("autopop.tasks.make_report", cluster="slow")
FIND_TOPICS = Task("autopop.tasks.find_topics", cluster="slow")
NAME_TOPICS = Task("autopop.tasks.name_topics", cluster="slow")
RUN_CALLS = Task("autopop.tasks.run_calls", cluster="slow")

# The sweep makes up for a lost wake-up, so this commit need not wait for the disk.
_WAKE = """
WITH woken AS (
    INSERT INTO autopop_wakeup (task, cluster, target, due_at)
    SELECT %s::text, %s::text, unnest(%s::bigint[]), coalesce(%s::timestamptz, clock_timestamp())
    ON CONFLICT (task, target) DO UPDATE SET due_at = excluded.due_at
    WHERE autopop_wakeup.due_at > excluded.due_at
    RETURNING 1
)
SELECT set_config('synchronous_commit', 'off', true), (SELECT pg_notify(%s, '') FROM woken LIMIT 1)
"""


def channel(cluster: str) -> str:
    return f"autopop_{cluster}"


def wake(task: Task, target: int = 0, *, at: datetime | None = None) -> None:
    """Have a worker call the task once the current transaction commits, or at a later time.

    Wake-ups for one task and target merge into the earliest, so a task that has later work to do
    must always wake itself again.
    """
    wake_all(task, [target], at=at)


def postpone(task: Task, target: int, *, until: datetime) -> None:
    """Delay a wake-up that is not yet due, to save a call that would find nothing to do."""
    Wakeup.objects.filter(task=task.path, target=target, due_at__gt=Now(), due_at__lt=until).update(
        due_at=until
    )


def wake_all(task: Task, targets: Iterable[int], *, at: datetime | None = None) -> None:
    ids = sorted(set(targets))

    def send() -> None:
        prepared.rows(_WAKE, task.path, task.cluster, ids, at, channel(task.cluster))

    if ids:
        transaction.on_commit(send, robust=True)
