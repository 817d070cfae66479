"""The installation's counters and gauges, for Prometheus and the status page.

No label comes from a team's data, and work that a flag holds back does not count as waiting.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cache

from django.db.models import Case, Exists, F, Max, Min, OuterRef, Subquery, Sum, When
from django.db.models.functions import Coalesce, Least
from django.db.models.lookups import GreaterThan
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from autopop.db import clock, counters
from autopop.models import (
    AWAITING_CLIENT,
    Alert,
    EvaluationRun,
    Heartbeat,
    Message,
    Metric,
    PendingSession,
    Rule,
    RunJob,
    Session,
    Wakeup,
)
from autopop.models.base import as_tuple
from autopop.server import heartbeats
from autopop.teams import flags

FAILURES = {
    "rule": Metric.FAILED_TICKS,
    "evaluator": Metric.FAILED_RESULTS,
    "call": Metric.FAILED_CALLS,
    "worker": Metric.LOST_LEASES,
}
TOKENS = {"input": Metric.INPUT_TOKENS, "output": Metric.OUTPUT_TOKENS}


class MetricsCollector(Collector):
    def collect(self) -> Iterator[Family]:
        yield from _counters()
        yield from _gauges()


def _counters() -> Iterator[Family]:
    totals = counters.totals()
    for name, help_text, metric in [
        ("sessions_received", "Sessions received", Metric.SESSIONS),
        ("messages_received", "Messages received", Metric.MESSAGES),
        ("rows_ingested", "Rows added to datasets", Metric.ROWS_ADDED),
        ("triggers_fired", "Automatic runs queued", Metric.TRIGGERS),
        ("rows_evaluated", "Rows evaluated, once for each evaluator", Metric.ROWS_EVALUATED),
        ("judge_calls", "Calls to judges", Metric.JUDGE_CALLS),
    ]:
        yield CounterMetricFamily(f"autopop_{name}", help_text, totals[metric])
    for name, help_text, label, metrics in [
        ("judge_tokens", "Judges' tokens", "direction", TOKENS),
        ("attempts_failed", "Attempts that failed", "stage", FAILURES),
    ]:
        family = CounterMetricFamily(f"autopop_{name}", help_text, labels=[label])
        for value, metric in metrics.items():
            family.add_metric([value], totals[metric])
        yield family


def _gauges() -> Iterator[Family]:
    now = clock.now()
    yield GaugeMetricFamily("autopop_rule_lag_seconds", "Longest wait for a rule", rule_lag(now))
    yield _by_cluster("oldest_waiting_work_seconds", "Longest wait for a worker", oldest_waiting(now))
    yield GaugeMetricFamily("autopop_oldest_run_seconds", "Oldest unfinished run", oldest_run(now))
    yield GaugeMetricFamily(
        "autopop_open_alerts", "Open alerts", Alert.objects.filter(resolved_at=None).count()
    )
    alive = list(heartbeats.alive().values_list("cluster").annotate(Sum("workers"), Sum("busy")))
    yield _by_cluster("workers", "Workers alive", {cluster: count for cluster, count, _ in alive})
    yield _by_cluster("workers_busy", "Workers busy", {cluster: count for cluster, _, count in alive})
    ages = GaugeMetricFamily(
        "autopop_worker_heartbeat_age_seconds", "Since the last heartbeat", labels=["machine", "cluster"]
    )
    latest = Heartbeat.objects.values_list("machine", "cluster").annotate(Max("seen_at"))
    for machine, cluster, seen_at in latest.order_by("machine", "cluster"):
        ages.add_metric([machine, cluster], max(0, (now - seen_at).total_seconds()))
    yield ages


def _by_cluster(name: str, help_text: str, values: Mapping[str, float]) -> Family:
    family = GaugeMetricFamily(f"autopop_{name}", help_text, labels=["cluster"])
    for cluster in heartbeats.CLUSTERS:
        family.add_metric([cluster], values.get(cluster, 0))
    return family


def rule_lag(now: datetime) -> float:
    """The longest that a session has waited for a rule, since it changed or since its wait ended."""
    cursor = as_tuple(OuterRef("cursor_revision"), OuterRef("cursor_session"))
    unread = Session.objects.filter(
        GreaterThan(as_tuple(F("revision"), F("id")), cursor), source=OuterRef("source")
    )
    # A change to tags alone leaves no time on the session, so the source's latest write is used.
    has_new_messages = Exists(Message.objects.filter(session=OuterRef("pk"), revision=OuterRef("revision")))
    changed_at = Case(When(has_new_messages, then="messages_changed_at"), default="source__revised_at")
    pending = PendingSession.objects.filter(rule=OuterRef("pk"))
    since = Least(
        Subquery(unread.order_by("revision", "id").values(at=changed_at)[:1]),
        Subquery(pending.order_by("due_at").values("due_at")[:1]),
    )
    rules = Rule.objects.filter(is_enabled=True).annotate(since=since).filter(since__lt=now)
    waits = rules.order_by("since").values_list("since", "dataset__team")
    flags_of = cache(flags.active)
    return _seconds(next((at for at, team in waits if flags.AUTO_POPULATE in flags_of(team)), None), now)


def oldest_waiting(now: datetime) -> dict[str, float]:
    """By cluster, how long ago the oldest task that no worker has taken fell due."""
    due = dict(Wakeup.objects.values_list("cluster").annotate(Min("due_at")))
    return {cluster: _seconds(due.get(cluster), now) for cluster in heartbeats.CLUSTERS}


def oldest_run(now: datetime) -> float:
    # An experiment goes at its client's pace, and waits for workers only from its last answer.
    ours = RunJob.objects.exclude(run__in=EvaluationRun.objects.filter(AWAITING_CLIENT))
    since = Min(Coalesce("run__answered_at", "run__created_at"))
    jobs = ours.values_list("run__team", "run__trigger").annotate(since=since)
    flags_of = cache(flags.active)
    waiting = (at for team, trigger, at in jobs.order_by("since") if flags.of_run(trigger) in flags_of(team))
    return _seconds(next(waiting, None), now)


def _seconds(since: datetime | None, now: datetime) -> float:
    return max(0, (now - since).total_seconds()) if since else 0
