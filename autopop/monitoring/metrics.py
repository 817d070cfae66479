"""The installation's figures, for Prometheus and the status page. No label comes from a team's data."""

from collections.abc import Iterator, Mapping

from django.db.models import Max, Sum
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from autopop.db import clock, counters
from autopop.models import Alert, Heartbeat, Metric
from autopop.monitoring import gauges
from autopop.server import heartbeats

FAILURES = {
    "rule": Metric.FAILED_TICKS,
    "evaluator": Metric.FAILED_RESULTS,
    "call": Metric.FAILED_CALLS,
    "worker": Metric.LOST_LEASES,
}
TOKENS = {"input": Metric.INPUT_TOKENS, "output": Metric.OUTPUT_TOKENS}


class Figures(Collector):
    def collect(self) -> Iterator[Family]:
        yield from _counters()
        yield from _gauges()


def _counters() -> Iterator[Family]:
    totals = counters.totals()
    for name, words, metric in [
        ("sessions_received", "Sessions received", Metric.SESSIONS),
        ("messages_received", "Messages received", Metric.MESSAGES),
        ("rows_ingested", "Rows added to datasets", Metric.ROWS_ADDED),
        ("triggers_fired", "Automatic runs queued", Metric.TRIGGERS),
        ("rows_evaluated", "Rows evaluated, once for each evaluator", Metric.ROWS_EVALUATED),
        ("judge_calls", "Calls to judges", Metric.JUDGE_CALLS),
    ]:
        yield CounterMetricFamily(f"autopop_{name}", words, totals[metric])
    for name, words, label, metrics in [
        ("judge_tokens", "Judges' tokens", "direction", TOKENS),
        ("attempts_failed", "Attempts that failed", "stage", FAILURES),
    ]:
        family = CounterMetricFamily(f"autopop_{name}", words, labels=[label])
        for value, metric in metrics.items():
            family.add_metric([value], totals[metric])
        yield family


def _gauges() -> Iterator[Family]:
    now = clock.now()
    yield GaugeMetricFamily("autopop_rule_lag_seconds", "Longest wait for a rule", gauges.rule_lag(now))
    yield _by_cluster("oldest_waiting_work_seconds", "Longest wait for a worker", gauges.oldest_waiting(now))
    yield GaugeMetricFamily("autopop_oldest_run_seconds", "Oldest unfinished run", gauges.oldest_run(now))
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


def _by_cluster(name: str, words: str, values: Mapping[str, float]) -> Family:
    family = GaugeMetricFamily(f"autopop_{name}", words, labels=["cluster"])
    for cluster in heartbeats.CLUSTERS:
        family.add_metric([cluster], values.get(cluster, 0))
    return family
