"""Wakes background tasks. All state is in the database, so a lost or repeated wake-up does no harm."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import NamedTuple

from django.db import transaction
from django.db.models.functions import Now

from autopop.db import prepared
from autopop.models import Wakeup


class Task(NamedTuple):
    path: str
    cluster: str = "quick"
    team: str = "NULL"  # SQL that gives the id of the team whose work it is, from `target`.
    is_background: bool = False  # It gives way to live work (`server/turns.py`).


def _team_of(table: str, pk: str = "target") -> str:
    return f"(SELECT team_id FROM autopop_{table} WHERE id = {pk})"


def _team_through(table: str, link: str, parent: str) -> str:
    return _team_of(parent, f"(SELECT {link}_id FROM autopop_{table} WHERE id = target)")


_SOURCE, _DATASET = _team_of("source"), _team_of("dataset")
_RULE = _team_through("datasetautopopulationrule", "dataset", "dataset")
_BACKFILL = _team_through("backfill", "dataset", "dataset")
_CONFIG = _team_through("evaluationconfig", "dataset", "dataset")
_JOB = _team_through("runjob", "run", "evaluationrun")
_DELIVERY = _team_through("delivery", "channel", "channel")
_SAMPLE = _team_through("samplejob", "to", "dataset")
_LABELS = _team_through("labelimport", "dataset", "dataset")
_REPORT = "coalesce({}, {}, {})".format(
    _team_through("report", "dataset", "dataset"),
    _team_through("report", "source", "source"),
    _team_of("report"),
)
_background = partial(Task, is_background=True)

SWEEP = Task("autopop.tasks.sweep")
DERIVE_TRACES = Task("autopop.tasks.derive_traces", "quick", _SOURCE)
WAKE_RULES = Task("autopop.tasks.wake_rules", "quick", _SOURCE)
RUN_RULE = Task("autopop.tasks.run_rule", "quick", _RULE)
RUN_SLOW_RULE = Task("autopop.tasks.run_slow_rule", "slow", _RULE)
START_DUE_RUNS = Task("autopop.tasks.start_due_runs", "quick", _DATASET)
RUN_JOB = Task("autopop.tasks.run_job", "quick", _JOB)
RUN_HEAVY_JOB = Task("autopop.tasks.run_heavy_job", "slow", _JOB)
RUN_CALLS = Task("autopop.tasks.run_calls", "slow", _JOB)
CHECK_SCORES = Task("autopop.tasks.check_scores", "quick", _CONFIG)
DELIVER = Task("autopop.tasks.deliver", "slow", _DELIVERY)

RUN_BACKFILL = _background("autopop.tasks.run_backfill", "quick", _BACKFILL)
RUN_SLOW_BACKFILL = _background("autopop.tasks.run_slow_backfill", "slow", _BACKFILL)
RUN_IMPORT = _background("autopop.tasks.run_import", "slow", _team_of("import"))
READ_LABELS = _background("autopop.tasks.read_labels", "slow", _LABELS)
MAKE_REPORT = _background("autopop.tasks.make_report", "slow", _REPORT)
EXPLAIN_ALERT = _background("autopop.tasks.explain_alert", "slow", _team_of("alert"))
FIND_TOPICS = _background("autopop.tasks.find_topics", "slow", _SOURCE)
NAME_TOPICS = _background("autopop.tasks.name_topics", "slow", _SOURCE)
TAKE_SAMPLE = _background("autopop.tasks.take_sample", "slow", _SAMPLE)
MASK_DATASET = _background("autopop.tasks.mask_dataset", "slow", _DATASET)
APPLY_RETENTION = _background("autopop.tasks.apply_retention", "slow", _SOURCE)
PURGE = _background("autopop.tasks.purge", "slow")

# The sweep makes up for a lost wake-up, so this commit need not wait for the disk.
_WAKE = """
WITH woken AS (
    INSERT INTO autopop_wakeup (task, cluster, is_background, due_at, target, team)
    SELECT %s::text, %s::text, %s::boolean, coalesce(%s::timestamptz, clock_timestamp()), target,
        coalesce({team}, 0)
    FROM unnest(%s::bigint[]) AS target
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
        sql = _WAKE.format(team=task.team)
        prepared.rows(sql, task.path, task.cluster, task.is_background, at, ids, channel(task.cluster))

    if ids:
        transaction.on_commit(send, robust=True)
