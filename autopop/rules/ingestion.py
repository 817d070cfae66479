"""A rule's tick: one batch of sessions, whose rows, entries and cursor commit together."""

import logging
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q

from autopop import clock, queue
from autopop.errors import is_outage
from autopop.models import PendingSession, Rule, TickStatus
from autopop.rules import cursor
from autopop.rules.take import take
from autopop.teams import flags

logger = logging.getLogger(__name__)

BUSY_RETRY = timedelta(milliseconds=100)
_IS_BEHIND = Q(caught_up_revision__lt=F("source__revision"))
_STATUS = ["last_run_at", "last_run_status", "last_error", "consecutive_failure_count"]


def wake_rules(*, source_id: int) -> None:
    behind = Rule.objects.filter(_IS_BEHIND, source=source_id, is_enabled=True)
    queue.wake_all(queue.RUN_RULE, behind.values_list("pk", flat=True))


def sweep() -> None:
    is_waiting = Exists(PendingSession.objects.filter(rule=OuterRef("pk")))
    busy = Rule.objects.filter(_IS_BEHIND | Q(is_waiting), is_enabled=True)
    queue.wake_all(queue.RUN_RULE, busy.values_list("pk", flat=True))


@transaction.atomic
def tick(*, rule_id: int) -> None:
    enabled = Rule.objects.filter(pk=rule_id, is_enabled=True)
    rule = enabled.locked(skip_locked=True).select_related("dataset").first()
    now = clock.now()
    if rule is None:
        # Whoever holds the lock may have read before the change that woke us.
        if enabled.exists():
            queue.wake(queue.RUN_RULE, rule_id, at=now + BUSY_RETRY)
        return
    if not flags.is_on(flags.AUTO_POPULATE, rule.dataset.team_id):
        return
    rule.last_run_at = now
    try:
        with transaction.atomic():
            _read_batch(rule, now=now)
    except Exception as error:
        if is_outage(error):
            raise
        logger.exception("Rule %s failed", rule.pk)
        rule.last_run_status, rule.last_error = TickStatus.ERROR, str(error)
        rule.consecutive_failure_count += 1
        rule.save(update_fields=_STATUS)


def _read_batch(rule: Rule, *, now: datetime) -> None:
    batch = cursor.advance(rule, now=now)
    waits = [(session, cursor.quiet_at(rule, session)) for session in batch.sessions]
    taken = take(rule, [session for session, due in waits if due <= now], now=now)
    waits = [(session, due) for session, due in waits if due > now]
    cursor.put_off(rule, waits + [(session, now) for session in taken.unfinished])

    changed_rows = taken.added or taken.refreshed
    rule.last_run_status = TickStatus.SUCCESS if changed_rows else TickStatus.NO_OP
    rule.last_error, rule.consecutive_failure_count = "", 0
    rule.last_ingested_at = now if changed_rows else rule.last_ingested_at
    rule.rows_added += taken.added
    rule.save(update_fields=[*_STATUS, *cursor.FIELDS, "last_ingested_at", "rows_added"])
    if next_tick := now if batch.has_more else cursor.next_due(rule):
        queue.wake(queue.RUN_RULE, rule.pk, at=next_tick)
