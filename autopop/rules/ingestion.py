"""Runs a rule, and records how that went. One run reads one batch, whose rows and cursor commit together."""

import logging
import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q

from autopop.alerts import incidents
from autopop.datasets import origins
from autopop.db import clock, counters, leases, queue
from autopop.errors import describe, is_outage
from autopop.models import (
    AlertKind,
    IngestionStatus,
    Metric,
    PendingSession,
    Rule,
    RuleActivity,
    SkippedItem,
    SkippedItemState,
)
from autopop.models.rules import MAX_FAILURES
from autopop.rules import cursor, similar, skipped_items, topic_wait, waiting
from autopop.rules.batch import BatchResult, ingest_batch
from autopop.rules.selection import sessions_with_open_turns
from autopop.rules.similar import Comparer
from autopop.teams import audit, changes, flags
from autopop.text.embeddings import EmbeddingError

logger = logging.getLogger(__name__)

BUSY_RETRY = timedelta(milliseconds=100)
OPEN_TURN_RETRY = timedelta(seconds=30)
FIRST_RETRY_DELAY = timedelta(seconds=5)
ACTIVITY_KEPT_FOR = timedelta(days=30)
_STATUS_FIELDS = ["last_run_at", "last_run_status", "last_error", "consecutive_failure_count", "retry_at"]
_IS_BEHIND = Q(caught_up_revision__lt=F("source__revision"))


def wake_rules(*, source_id: int) -> None:
    behind = Rule.objects.filter(_IS_BEHIND, source=source_id, is_enabled=True)
    queue.wake_all(queue.RUN_RULE, behind.values_list("pk", flat=True))


def sweep() -> None:
    is_waiting = Exists(PendingSession.objects.filter(rule=OuterRef("pk")))
    has_outdated = Exists(SkippedItem.objects.filter(rule=OuterRef("pk"), state=SkippedItemState.OUTDATED))
    busy = Rule.objects.filter(_IS_BEHIND | Q(is_waiting) | Q(has_outdated), is_enabled=True)
    queue.wake_all(queue.RUN_RULE, busy.values_list("pk", flat=True))


def run_rule(*, rule_id: int, is_manual: bool = False) -> None:
    slow = Rule.objects.filter(similar.NEEDS_SLOW_WORKER, pk=rule_id)
    if slow.exists():
        if is_manual:
            slow.update(retry_at=None)
        queue.wake(queue.RUN_SLOW_RULE, rule_id)
        return
    try:
        if is_manual:  # A person asked for it, so nothing retries it and it needs no lease.
            _run_rule(rule_id, is_manual=True)
        else:
            _attempt(rule_id, None)
    except similar.NotEmbedded:  # The rule has just been edited.
        queue.wake(queue.RUN_SLOW_RULE, rule_id)


def run_slow_rule(*, rule_id: int) -> None:
    similar.run(queue.RUN_SLOW_RULE, rule_id, partial(_attempt, rule_id))


def _attempt(rule_id: int, comparer: Comparer | None) -> None:
    with leases.atomic(Rule, rule_id, is_claimed=comparer is not None) as is_claimed:
        _run_rule(rule_id, is_claimed=is_claimed, comparer=comparer)


@transaction.atomic(savepoint=False)
def _run_rule(
    rule_id: int, *, is_manual: bool = False, is_claimed: bool = False, comparer: Comparer | None = None
) -> None:
    enabled = Rule.objects.filter(pk=rule_id, is_enabled=True)
    # A worker that has claimed the rule waits for its lock. Any other tries again shortly.
    rule = enabled.locked(skip_locked=not is_claimed).select_related("dataset").first()
    now, started = clock.now(), time.perf_counter()
    if rule is None:
        # Whoever holds the lock may have read before the change that caused this wake-up.
        if enabled.exists():
            queue.wake(queue.RUN_RULE, rule_id, at=now + BUSY_RETRY)
        return
    if not flags.is_on(flags.AUTO_POPULATE, rule.dataset.team_id):
        return
    if rule.retry_at and rule.retry_at > now and not is_manual:
        queue.wake(queue.RUN_RULE, rule_id, at=rule.retry_at)
        return
    try:
        if is_claimed and rule.keeps_crashing:
            raise ValidationError(rule.crash_message("reading the same sessions"))
        with transaction.atomic():
            counts = _read_batch(rule, now=now, comparer=comparer).counts
    except similar.NotEmbedded:
        raise
    except similar.NotReady:
        queue.wake(queue.RUN_SLOW_RULE, rule_id)
    except EmbeddingError as error:
        _record_wait(rule, similar.waiting_message(error), now=now)
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("Rule %s failed", rule.pk)
        _record_failure(rule, describe(error), now=now, started=started)
    else:
        # A wake-up that read nothing is not recorded, since it would hide the status of the last real run.
        if counts or is_manual or rule.last_run_at is None or rule.last_error:
            _record_success(rule, counts, now=now, started=started)


def _read_batch(rule: Rule, *, now: datetime, comparer: Comparer | None) -> BatchResult:
    """Ingest the sessions that are ready, and defer those that wait for quiet, a topic or the daily cap."""
    has_reopened = skipped_items.reopen(rule)
    sessions, has_more = cursor.advance(rule, now=now)
    today = clock.start_of_day(now)
    used = rule.cap_used if rule.cap_day == today else 0
    cap_left = None if rule.daily_cap is None else max(0, rule.daily_cap - used)
    awaited = topic_wait.awaited_among(rule, [session["id"] for session in sessions])
    waits = [
        (session, now + topic_wait.RETRY if session["id"] in awaited else cursor.quiet_at(rule, session))
        for session in sessions
    ]
    ready = [session for session, due in waits if due <= now]
    of_old_filter = {session["id"]: session for session in ready if session.get("first_filter_id")}
    # This is checked before they are read, so that a turn that closes in between is not missed.
    unfinished = sessions_with_open_turns(of_old_filter) if of_old_filter else set()
    result = ingest_batch(
        rule, ready, now=now, max_new_rows=cap_left, choose=waiting.wanted, comparer=comparer
    )

    again = result.changed | result.oversize | {session["id"]: session for session in result.unreached}
    capped = [session for pk, session in result.capped.items() if pk not in again]
    not_ready = [(session, due) for session, due in waits if due > now]
    cursor.defer(rule, not_ready + [(session, now) for session in again.values()])
    cursor.defer(rule, ((session, today + timedelta(days=1)) for session in capped), is_capped=True)
    # A session stays pending while it has an open turn, because only that list records its `FormerFilter`.
    unfinished -= {*again, *result.capped}
    cursor.defer(rule, ((of_old_filter[pk], now + OPEN_TURN_RETRY) for pk in unfinished))
    if of_old_filter:
        # The rule no longer follows a former source, so another rule may keep those rows up to date.
        if former := [pk for pk, session in of_old_filter.items() if session["source_id"] != rule.source_id]:
            origins.release_from_rule(rule, session_ids=former)
        waiting.delete_unused_filters(rule)
    rule.cap_day, rule.cap_used = today, used + result.counts.get("added", 0)
    rule.save(update_fields=[*cursor.FIELDS, "cap_day", "cap_used"])
    if next_run := now if has_more or has_reopened else cursor.next_due(rule):
        queue.wake(queue.RUN_RULE, rule.pk, at=next_run)
    return result


def _record_success(rule: Rule, counts: Mapping[str, int], *, now: datetime, started: float) -> None:
    if rule.last_error:
        incidents.resolve(rule.alerts.all())
    rule.last_run_at, rule.last_run_status = now, _status(counts)
    rule.last_error, rule.consecutive_failure_count, rule.retry_at = "", 0, None
    rule.save(update_fields=_STATUS_FIELDS)
    record_activity(rule, counts, now=now, started=started)


def record_activity(
    rule: Rule, counts: Mapping[str, int], *, now: datetime, started: float, is_backfill: bool = False
) -> None:
    """Add to the rule's activity log, which merges the runs of one minute and any that added nothing."""
    status = _status(counts)
    if status == IngestionStatus.SUCCESS:
        rule.last_ingested_at, rule.rows_added = now, rule.rows_added + counts["added"]
        rule.save(update_fields=["last_ingested_at", "rows_added"])
    recent = rule.history.order_by("-pk")[:2]
    activity = next((each for each in recent if each.is_backfill == is_backfill), None)
    is_still_idle = activity and activity.status == status == IngestionStatus.NO_OP
    is_this_minute = activity and now - activity.started_at < timedelta(minutes=1)
    if not activity or activity.error or not (is_still_idle or is_this_minute):
        activity = RuleActivity(rule=rule, status=status, is_backfill=is_backfill, started_at=now)
    if status == IngestionStatus.SUCCESS:
        activity.status = status
    duration = (time.perf_counter() - started) * 1000
    for name, amount in {**counts, "ticks": 1, "duration_ms": duration}.items():
        setattr(activity, name, getattr(activity, name) + amount)
    activity.ended_at = now
    activity.save()


def _record_wait(rule: Rule, reason: str, *, now: datetime) -> None:
    """A missing model is not the rule's fault, so it never disables the rule."""
    if reason != rule.last_error:
        rule.history.create(status=IngestionStatus.ERROR, error=reason, ticks=1, started_at=now, ended_at=now)
    rule.last_run_at, rule.last_run_status, rule.last_error = now, IngestionStatus.ERROR, reason
    rule.consecutive_failure_count, rule.retry_at = 0, now + similar.MODEL_RETRY
    rule.save(update_fields=_STATUS_FIELDS)
    queue.wake(queue.RUN_RULE, rule.pk, at=rule.retry_at)


def _record_failure(rule: Rule, error: str, *, now: datetime, started: float) -> None:
    """Retry after a growing delay. The third failure in a row disables the rule and raises an alert."""
    rule.last_run_at, rule.last_run_status, rule.last_error = now, IngestionStatus.ERROR, error
    rule.consecutive_failure_count += 1
    rule.is_enabled = rule.consecutive_failure_count < MAX_FAILURES
    rule.retry_at = now + FIRST_RETRY_DELAY * rule.consecutive_failure_count**2 if rule.is_enabled else None
    rule.save(update_fields=[*_STATUS_FIELDS, "is_enabled"])
    counters.add(rule.dataset.team_id, {Metric.FAILED_TICKS: 1})
    duration = (time.perf_counter() - started) * 1000
    rule.history.create(
        status=IngestionStatus.ERROR, error=error, ticks=1, duration_ms=duration, started_at=now, ended_at=now
    )
    if rule.is_enabled:
        queue.wake(queue.RUN_RULE, rule.pk, at=rule.retry_at)
    else:
        with audit.acting_as(None):  # The system disables it, even if a person asked for this run.
            changes.record(rule, "disabled", before={"is_enabled": True}, after={"is_enabled": False})
        incidents.open_alert(
            team_id=rule.dataset.team_id,
            kind=AlertKind.RULE_DISABLED,
            subject=f"rule/{rule.pk}",
            message=f"Rule {rule.dataset}/{rule} was disabled after {MAX_FAILURES} errors in a row.",
            rule=rule,
        )


def prune_activity() -> None:
    RuleActivity.objects.filter(ended_at__lt=clock.now() - ACTIVITY_KEPT_FOR).delete()


def _status(counts: Mapping[str, int]) -> IngestionStatus:
    return (
        IngestionStatus.SUCCESS if counts.get("added") or counts.get("refreshed") else IngestionStatus.NO_OP
    )
