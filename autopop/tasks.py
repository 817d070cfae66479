"""What django-q2's workers call. Each task takes at most an id, and is safe to call at any time."""

from autopop.alerts import deliveries, score_drops
from autopop.analysis import reports
from autopop.datasets import samples
from autopop.datasets.imports import processing
from autopop.db import counters
from autopop.maintenance import deletion, masking, retention
from autopop.monitoring import alert_causes, alert_checks
from autopop.reviews import labels
from autopop.rules import backfills, ingestion
from autopop.runs import debounce, execution, jobs, queueing
from autopop.runs.remote import limiter, outages, runner
from autopop.server import heartbeats
from autopop.topics import jobs as topic_jobs
from autopop.topics import provider_names
from autopop.traffic.otlp import derive_turns


def derive_traces(source_id: int) -> None:
    derive_turns.derive_due(source_id=source_id)


def wake_rules(source_id: int) -> None:
    ingestion.wake_rules(source_id=source_id)


def run_rule(rule_id: int) -> None:
    ingestion.run_rule(rule_id=rule_id)


def run_backfill(backfill_id: int) -> None:
    backfills.step(backfill_id=backfill_id)


def run_slow_rule(rule_id: int) -> None:
    ingestion.run_slow_rule(rule_id=rule_id)


def run_slow_backfill(backfill_id: int) -> None:
    backfills.slow_step(backfill_id=backfill_id)


def run_import(import_id: int) -> None:
    processing.step(import_id=import_id)


def read_labels(label_import_id: int) -> None:
    labels.step(label_import_id=label_import_id)


def start_due_runs(dataset_id: int) -> None:
    debounce.start_due_runs(dataset_id=dataset_id)


def run_job(job_id: int) -> None:
    execution.run_job(job_id=job_id)


def run_heavy_job(job_id: int) -> None:
    execution.run_job(job_id=job_id)


def run_calls(job_id: int) -> None:
    runner.start(job_id=job_id)


def make_report(report_id: int) -> None:
    reports.make(report_id=report_id)


def find_topics(source_id: int) -> None:
    from autopop.topics import worker  # Quick workers never need numpy.

    worker.step(source_id=source_id)


def name_topics(source_id: int) -> None:
    provider_names.name_next(source_id=source_id)


def purge() -> None:
    deletion.purge_batch()


def apply_retention(source_id: int) -> None:
    retention.apply(source_id=source_id)


def mask_dataset(dataset_id: int) -> None:
    masking.step(dataset_id=dataset_id)


def take_sample(job_id: int) -> None:
    from autopop.datasets import sample_worker  # Quick workers never need numpy.

    sample_worker.step(job_id=job_id)


def check_scores(config_id: int) -> None:
    score_drops.check(config_id=config_id)


def explain_alert(alert_id: int) -> None:
    alert_causes.explain(alert_id=alert_id)


def deliver(delivery_id: int) -> None:
    alert_causes.explain_before_sending(delivery_id=delivery_id)
    deliveries.send(delivery_id=delivery_id)


def sweep() -> None:
    """Wake whatever has work to do, in case its own wake-up was lost."""
    # This goes first, so that overdue work is still reported if a later sweep keeps failing.
    alert_checks.sweep()
    derive_turns.sweep()
    ingestion.sweep()
    backfills.sweep()
    processing.sweep()
    labels.sweep()
    topic_jobs.sweep()
    ingestion.prune_activity()
    debounce.sweep()
    queueing.cancel_abandoned()
    jobs.sweep()
    outages.sweep()
    limiter.prune()
    reports.prune()
    counters.fold()
    heartbeats.prune()
    masking.sweep()
    samples.sweep()
    deletion.sweep_purges()
    retention.sweep()
    retention.prune()
