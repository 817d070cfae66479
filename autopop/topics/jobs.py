"""Says how far a source's topics have got, and wakes the worker when it has something to do."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import F, Q

from autopop.db import queue
from autopop.models import Source, TopicJob, TopicStatus

REGROUP_ANYWAY = timedelta(hours=1)
PAUSE_PER_THOUSAND = timedelta(seconds=2)  # This keeps regrouping to a small share of a worker's time.


class State(NamedTuple):
    status: TopicStatus
    message: str = ""  # What the worker is doing, or why it failed.


def state(source: Source) -> State:
    if not source.topics:
        return State(TopicStatus.OFF)
    job = TopicJob.objects.filter(source=source).first()
    if job is None:
        return State(TopicStatus.WORKING, "Waiting for a worker.")
    if job.error:
        return State(TopicStatus.FAILED, job.error)
    if job.caught_up_revision < source.revision or job.reassigned_to is not None or job.needs_grouping:
        return State(TopicStatus.WORKING, job.progress)
    return State(TopicStatus.READY)


def naming_error(source: Source) -> str:
    """Why the naming provider gave no names, while it is still being tried."""
    jobs = TopicJob.objects.filter(source=source, source__topics=True)
    return (source.naming_provider and jobs.values_list("naming_error", flat=True).first()) or ""


def next_grouping(job: TopicJob, *, now: datetime) -> datetime | None:
    if job.grouped_at is None or job.is_grouping_due:
        return now
    if job.needs_grouping:
        return job.grouped_at + PAUSE_PER_THOUSAND * (job.grouped_count // 1000)
    return job.grouped_at + REGROUP_ANYWAY if job.changed_count else None


def count_deleted(source: Source, count: int) -> None:
    """Centres and names come from sessions, so they are worked out again. The caller locks the source."""
    if count and TopicJob.objects.filter(source=source).update(changed_count=F("changed_count") + count):
        queue.wake(queue.FIND_TOPICS, source.pk)


def sweep() -> None:
    unfinished = Q(topic_job__is_grouping_due=True) | Q(topic_job__reassigned_to__isnull=False)
    # A source that is on is always woken, which also notices a change of model.
    busy = Source.objects.filter(Q(topics=True) | unfinished | Q(topic_job__changed_count__gt=0))
    queue.wake_all(queue.FIND_TOPICS, busy.values_list("pk", flat=True))
    named = Source.objects.filter(topics=True).exclude(naming_provider="")
    queue.wake_all(queue.NAME_TOPICS, named.values_list("pk", flat=True))
