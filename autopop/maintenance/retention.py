"""Deletes a source's old sessions, and autopop's own old records. Dataset rows stay whole."""

from datetime import timedelta

from django.contrib.sessions.models import Session as SignIn
from django.db import transaction
from django.db.models import Count, Exists, F, Min, OuterRef, Q, QuerySet, Sum
from django_q.models import Failure

from autopop.datasets import origins
from autopop.db import clock, queue
from autopop.models import Alert, Backfill, DailyUsage, Import, PendingSession, Rule, Session, Source
from autopop.models.rules import MAX_FAILURES
from autopop.topics import jobs as topic_jobs
from autopop.traffic import texts

BATCH_SESSIONS = 500


def sweep() -> None:
    retained = Source.objects.filter(retention_days__isnull=False)
    queue.wake_all(queue.APPLY_RETENTION, retained.values_list("pk", flat=True))
    # An alert's cause can name a tag or a metadata value of the sessions that it was found in.
    for team, days in retained.values_list("team").annotate(Min("retention_days")):
        old = Alert.objects.filter(team=team, opened_at__lt=clock.now() - timedelta(days=days))
        old.filter(resolved_at__isnull=False, cause__gt="").update(cause="")


def prune() -> None:
    now = clock.now()
    Failure.objects.filter(stopped__lt=now - timedelta(days=7)).delete()
    SignIn.objects.filter(expire_date__lt=now).delete()
    DailyUsage.objects.filter(day__lt=now - timedelta(days=400)).delete()
    for finished in (Backfill, Import):
        finished.objects.filter(finished_at__lt=now - timedelta(days=90)).delete()


def apply(*, source_id: int) -> None:
    # The first look takes no lock, so that a source with nothing to delete does not delay its writers.
    source = Source.objects.filter(pk=source_id).first()
    if source is None or not (ids := list(_expired(source).values_list("pk", flat=True)[:BATCH_SESSIONS])):
        return
    with transaction.atomic():
        if source := Source.objects.locked().filter(pk=source_id).first():
            still_expired = list(_expired(source).filter(pk__among=ids).values_list("pk", flat=True))
            delete_sessions(source, Session.objects.filter(pk__among=still_expired))
            queue.wake(queue.APPLY_RETENTION, source_id)


def delete_sessions(source: Source, sessions: QuerySet[Session]) -> int:
    """Deletes the sessions with their messages, traces and texts. The caller locks the source."""
    with texts.releasing_sessions(source.pk, sessions):
        origins.detach_rows(sessions, team_id=source.team_id, may_return=True)
        gone = sessions.aggregate(sessions=Count("pk"), messages=Sum("message_count", default=0))
        sessions.delete()
    Source.objects.filter(pk=source.pk).update(
        session_count=F("session_count") - gone["sessions"],
        message_count=F("message_count") - gone["messages"],
    )
    topic_jobs.count_deleted(source, gone["sessions"])
    return int(gone["sessions"])


def _expired(source: Source) -> QuerySet[Session]:
    """Returns the sessions that are past retention, and that no rule or backfill still has to read."""
    if source.retention_days is None or source.backfills.filter(finished_at=None).exists():
        return Session.objects.none()
    cutoff = clock.now() - timedelta(days=source.retention_days)
    # Nobody chose to switch off a rule that errors disabled, so its unread sessions are kept too.
    live = Q(is_enabled=True) | Q(consecutive_failure_count__gte=MAX_FAILURES)
    read_revision = source.rules.filter(live).aggregate(
        at=Min("caught_up_revision", default=source.revision)
    )["at"]
    # A rule that has moved to another source may still be waiting for some of these.
    rules = Rule.objects.filter(live, dataset__team=source.team_id)
    is_waiting = Exists(PendingSession.objects.filter(session=OuterRef("pk"), rule__in=rules))
    old = source.sessions.filter(messages_changed_at__lt=cutoff, revision__lte=read_revision)
    return old.filter(~is_waiting).order_by("revision", "id")
