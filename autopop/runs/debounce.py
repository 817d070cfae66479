"""Automatic delta runs. A window opens at the first waiting row, and no later row can extend it."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import F

from autopop import clock, limits, queue
from autopop.models import ACTIVE_STATUSES, EvaluationConfig, Trigger
from autopop.runs import lifecycle
from autopop.teams import flags

_BEHIND = EvaluationConfig.objects.filter(auto_run_on_append=True, cursor__lt=F("dataset__last_number"))


def sweep() -> None:
    queue.wake_all(queue.START_DUE_RUNS, _BEHIND.values_list("dataset", flat=True))


def start_due_runs(*, dataset_id: int) -> None:
    behind = list(_BEHIND.filter(dataset=dataset_id).values_list("pk", "dataset__team"))
    if behind and flags.is_on(flags.AUTO_POPULATE, behind[0][1]):
        for config_id, _ in behind:
            _start_if_due(config_id)


def window_closes_at(config: EvaluationConfig) -> datetime | None:
    """When the rows that wait for an automatic run are due, if any do."""
    waiting = config.dataset.versions.filter(number__gt=config.cursor).order_by("number")
    opened_at = waiting.values_list("created_at", flat=True).first()
    return opened_at + timedelta(seconds=config.debounce_seconds) if opened_at else None


@transaction.atomic
def _start_if_due(config_id: int) -> None:
    config = EvaluationConfig.with_deleted.locked().select_related("dataset").filter(pk=config_id).first()
    if config is None or not config.auto_run_on_append or not config.evaluators.exists():
        return
    # Rows that come during a run join the next, which the end of that run wakes.
    if config.runs.filter(status__in=ACTIVE_STATUSES, trigger=Trigger.AUTO).exists():
        return
    due_at = window_closes_at(config)
    if due_at is None:
        return
    if due_at > clock.now():
        queue.wake(queue.START_DUE_RUNS, config.dataset_id, at=due_at)
        return

    dataset = config.dataset
    last = min(dataset.last_number, config.cursor + limits.MAX_DELTA_ROWS)
    versions = dataset.versions.filter(number__gt=config.cursor, number__lte=last)
    if not lifecycle.queue_automatic(config, versions=versions):
        queue.wake(queue.START_DUE_RUNS, dataset.pk)
    config.cursor = max(config.cursor, last)
    config.save(update_fields=["cursor"])
