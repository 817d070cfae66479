"""A rule's status and history, and what repeated failures do to it. Callers lock the rule."""

import time
from collections.abc import Mapping
from datetime import datetime, timedelta

from autopop.alerts import incidents
from autopop.db import clock, counters, queue
from autopop.models import AlertKind, Metric, Rule, RuleActivity, TickStatus
from autopop.models.rules import MAX_FAILURES
from autopop.teams import audit, changes

FIRST_PAUSE = timedelta(seconds=5)
KEPT_FOR = timedelta(days=30)
_STATUS = ["last_run_at", "last_run_status", "last_error", "consecutive_failure_count", "retry_at"]


def note_tick(rule: Rule, counts: Mapping[str, int], *, now: datetime, started: float) -> None:
    if rule.last_error:
        incidents.resolve(rule.alerts.all())
    rule.last_run_at, rule.last_run_status = now, _status(counts)
    rule.last_error, rule.consecutive_failure_count, rule.retry_at = "", 0, None
    rule.save(update_fields=_STATUS)
    note_work(rule, counts, now=now, started=started)


def note_work(
    rule: Rule, counts: Mapping[str, int], *, now: datetime, started: float, is_backfill: bool = False
) -> None:
    status = _status(counts)
    if status == TickStatus.SUCCESS:
        rule.last_ingested_at, rule.rows_added = now, rule.rows_added + counts["added"]
        rule.save(update_fields=["last_ingested_at", "rows_added"])
    recent = rule.history.order_by("-pk")[:2]
    line = next((each for each in recent if each.is_backfill == is_backfill), None)
    is_idle_spell = line and line.status == status == TickStatus.NO_OP
    if not line or line.error or not (is_idle_spell or now - line.started_at < timedelta(minutes=1)):
        line = RuleActivity(rule=rule, status=status, is_backfill=is_backfill, started_at=now)
    if status == TickStatus.SUCCESS:
        line.status = status
    for name, amount in {**counts, "ticks": 1, "duration_ms": _milliseconds_since(started)}.items():
        setattr(line, name, getattr(line, name) + amount)
    line.ended_at = now
    line.save()


def note_failure(rule: Rule, error: str, *, now: datetime, started: float) -> None:
    """Retry after a pause that grows. The third failure in a row disables the rule and raises an alert."""
    rule.last_run_at, rule.last_run_status, rule.last_error = now, TickStatus.ERROR, error
    rule.consecutive_failure_count += 1
    rule.is_enabled = rule.consecutive_failure_count < MAX_FAILURES
    rule.retry_at = now + FIRST_PAUSE * rule.consecutive_failure_count**2 if rule.is_enabled else None
    rule.save(update_fields=[*_STATUS, "is_enabled", "attempts"])
    counters.add(rule.dataset.team_id, {Metric.FAILED_TICKS: 1})
    duration = _milliseconds_since(started)
    rule.history.create(
        status=TickStatus.ERROR, error=error, ticks=1, duration_ms=duration, started_at=now, ended_at=now
    )
    if rule.is_enabled:
        queue.wake(queue.RUN_RULE, rule.pk, at=rule.retry_at)
    else:
        with audit.acting_as(None):  # even if someone asked for this tick
            changes.record(rule, "disabled", before={"is_enabled": True}, after={"is_enabled": False})
        incidents.open_alert(
            team_id=rule.dataset.team_id,
            kind=AlertKind.RULE_DISABLED,
            subject=f"rule/{rule.pk}",
            message=f"Rule {rule.dataset}/{rule} was disabled after {MAX_FAILURES} errors in a row.",
            rule=rule,
        )


def prune() -> None:
    RuleActivity.objects.filter(ended_at__lt=clock.now() - KEPT_FOR).delete()


def _status(counts: Mapping[str, int]) -> TickStatus:
    return TickStatus.SUCCESS if counts.get("added") or counts.get("refreshed") else TickStatus.NO_OP


def _milliseconds_since(started: float) -> float:
    return (time.perf_counter() - started) * 1000
