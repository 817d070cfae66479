"""Does a few seconds of a source's work on topics, and wakes itself for the rest."""

import logging
import time
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, Q, Value
from django.db.models.lookups import GreaterThan

from autopop import replay_marks
from autopop.db import bulk, clock, leases, queue
from autopop.errors import describe, is_outage
from autopop.models import Session, SessionVector, Source, TopicJob
from autopop.models.base import as_tuple, prefer_indexes
from autopop.rules import topic_wait
from autopop.text import embeddings, hashing
from autopop.topics import assignment, clustering, grouping, jobs, openings

logger = logging.getLogger(__name__)

SLICE_SECONDS = 5
EMBED_BATCH, ASSIGN_BATCH = 500, 2000
RETRY_DELAY = timedelta(minutes=1)
_LAST_ID = 2**63 - 1


class LeaseLost(Exception):
    pass


def step(*, source_id: int) -> None:
    with transaction.atomic():
        if not TopicJob.objects.filter(source=source_id).exists():
            if not Source.objects.locked().filter(pk=source_id, topics=True):
                return
            TopicJob.objects.get_or_create(source_id=source_id)
    work = TopicJob.objects.filter(source=source_id)
    # The job's own id is not the task's target, so this wakes the task itself.
    if not (job := leases.claim(work.exclude(retry_at__gt=clock.now()), task=None)):
        _wake_next(source_id)
        return
    queue.wake(queue.FIND_TOPICS, source_id, at=job.leased_until)
    error = ""
    try:
        if job.keeps_crashing:
            error = job.crash_message("finding topics")
        else:
            deadline = time.monotonic() + SLICE_SECONDS
            while _work(job) and time.monotonic() < deadline:
                pass
    except (LeaseLost, Source.DoesNotExist, TopicJob.DoesNotExist):
        return
    except embeddings.EmbeddingError as failure:
        error = str(failure)
    except Exception as failure:
        if is_outage(failure):
            raise
        logger.exception("Finding the topics of source %s failed", source_id)
        error = describe(failure)
    leases.release(job, error=error, retry_at=clock.now() + RETRY_DELAY if error else None)
    _wake_next(source_id)


def _wake_next(source_id: int) -> None:
    """This reads after the lease is released, because a wake-up that came before that did nothing."""
    if job := TopicJob.objects.select_related("source").filter(source=source_id).first():
        now = clock.now()
        is_behind = job.source.topics and job.caught_up_revision < job.source.revision
        has_work = is_behind or job.reassigned_to is not None
        due = now if has_work else jobs.next_grouping(job, now=now) if _may_group(job) else None
        if due := job.leased_until or job.retry_at or due:
            queue.wake(queue.FIND_TOPICS, source_id, at=due)


def _may_group(job: TopicJob) -> bool:
    """A source that was switched off during a change of model has vectors of two models."""
    return job.source.topics or job.mean is not None


def _work(job: TopicJob) -> bool:
    """Do one batch of each kind that is needed, and return whether more may be. New sessions come first."""
    _save(job)
    has_unread = job.source.topics and _embed_batch(job)
    if job.reassigned_to is not None:
        _reassign_batch(job)
        return True
    due = jobs.next_grouping(job, now=(now := clock.now()))
    if has_unread or due is None or due > now or not _may_group(job):
        return has_unread
    _save(job, progress="Grouping sessions.")
    grouping.regroup(job)
    return True


def _save(job: TopicJob, **changes: Any) -> None:
    """Renew the lease with these changes, and read the job and its source again."""
    if not leases.renew(job, has_progressed="cursor_revision" in changes, **changes):
        raise LeaseLost
    job.refresh_from_db(from_queryset=leases.held(job).select_related("source"))


def _embed_batch(job: TopicJob) -> bool:
    """Embed and assign the next sessions whose opening has changed. Returns whether there are more."""
    if job.model != (model := embeddings.configured_model()):
        start = {"cursor_revision": 0, "cursor_session": 0, "caught_up_revision": -1, "reassigned_to": None}
        _save(job, model=model, mean=None, is_grouping_due=True, **start)
    revision = job.source.revision  # It was read first, so the next query sees every change up to it.
    if job.caught_up_revision >= revision:
        return False
    position = as_tuple(Value(job.cursor_revision), Value(job.cursor_session))
    unread = job.source.sessions.filter(Q(GreaterThan(as_tuple(F("revision"), F("id")), position)))
    with transaction.atomic():
        prefer_indexes()
        batch = list(
            unread.order_by("revision", "id").values_list("revision", "id", "external_id")[:EMBED_BATCH]
        )
        ids = [pk for _, pk, name in batch if not replay_marks.is_marked(name)]
        texts = dict.fromkeys(ids, "") | openings.of_sessions(ids)
        known = dict(SessionVector.objects.filter(session_id__among=ids).values_list("session", "digest"))
    digests = {pk: hashing.identity_of(model, text).int >> 65 for pk, text in texts.items()}
    changed = {pk: text for pk, text in texts.items() if known.get(pk) != digests[pk]}
    vectors = _embed(job, set(changed.values()))

    has_more = len(batch) == EMBED_BATCH
    cursor = batch[-1][:2] if has_more else (max([revision, *(each[0] for each in batch)]), _LAST_ID)
    with transaction.atomic():
        if changed:
            Source.objects.lock(job.source_id)
            prefer_indexes()
            remaining = Session.objects.filter(pk__among=changed).values_list("pk", flat=True)
            _store(job, {pk: (digests[pk], vectors.get(changed[pk])) for pk in remaining})
        topic_wait.release(job.source_id, [pk for _, pk, _ in batch])
        done = min(job.changed_count + job.grouped_count + len(changed), job.source.session_count)
        _save(
            job,
            cursor_revision=cursor[0],
            cursor_session=cursor[1],
            caught_up_revision=job.caught_up_revision if has_more else cursor[0],
            changed_count=F("changed_count") + len(changed),
            progress=f"Read {done:,} of {job.source.session_count:,} sessions.",
            error="",
        )
    return has_more


def _embed(job: TopicJob, texts: set[str]) -> dict[str, bytes]:
    """Texts that the model cannot read are left out."""
    if not any(texts):
        return {}
    embedder = embeddings.load(
        progress=lambda message: leases.renew(job, has_progressed=False, progress=message)
    )
    readable = sorted(filter(embedder.can_read, texts))
    return (
        dict(zip(readable, map(clustering.pack, embedder.embed(readable)), strict=True)) if readable else {}
    )


def _store(job: TopicJob, made: dict[int, tuple[int, bytes | None]]) -> None:
    """Store each session's digest and vector, and give it a topic. The caller locks the source."""
    stored = SessionVector.objects.filter(session_id__among=made)
    if job.mean is None:
        # There are no centres for this model yet. Sessions keep their topics, so that regrouping can too.
        found = dict(stored.values_list("session", "found_topic"))
        fields = {pk: {"found_topic_id": found.get(pk), "similarity": 0.0} for pk in made}
    else:
        fields = assignment.assign(job, {pk: each[1] for pk, each in made.items()})
    stored.delete()
    records = [
        {"session_id": pk, "source_id": job.source_id, "digest": digest, "vector": vector, **fields[pk]}
        for pk, (digest, vector) in made.items()
    ]
    bulk.insert(SessionVector, records)


@transaction.atomic
def _reassign_batch(job: TopicJob) -> None:
    Source.objects.lock(job.source_id)
    prefer_indexes()
    rest = job.source.vectors.filter(session_id__gt=job.reassigned_to or 0).order_by("session_id")
    batch = list(rest.values("id", "session_id", "vector", "found_topic_id", "similarity")[:ASSIGN_BATCH])
    grouped = {each["session_id"]: each["found_topic_id"] for each in batch}
    fields = assignment.assign(job, {each["session_id"]: each["vector"] for each in batch}, grouped=grouped)
    changes = []
    for each in batch:
        new = fields[each["session_id"]]
        # Centres move a little at each grouping, which is no reason to write every record again.
        has_moved = abs(new["similarity"] - each["similarity"]) > 0.05
        if has_moved or new["found_topic_id"] != each["found_topic_id"]:
            changes.append({"id": each["id"], **new})
    bulk.update(SessionVector, changes)
    topic_wait.release(job.source_id, grouped)
    last = batch[-1]["session_id"] if len(batch) == ASSIGN_BATCH else None
    _save(job, reassigned_to=last, progress="Giving sessions their topics.")
    if last is None and job.source.naming_provider:
        queue.wake(queue.NAME_TOPICS, job.source_id)
