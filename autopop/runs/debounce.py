"""Starts automatic delta runs, and forecasts the next one for people to read.

A debounce window opens at the first waiting row, and later rows do not extend it. With a 30-second window,
rows that come at 0 s, 10 s and 29 s are scored by one run that is queued at 30 s.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from django.db import transaction
from django.db.models import F, Q

from autopop import limits
from autopop.db import clock, queue
from autopop.evaluators import KINDS
from autopop.evaluators.base import Lane
from autopop.models import ConfigEvaluator, Dataset, EvaluationConfig, RunJob, TokenBucket, Trigger
from autopop.runs import queueing, replay_estimate
from autopop.teams import flags

SAMPLE_ROWS = 1000
_BEHIND = EvaluationConfig.objects.filter(auto_run_on_append=True, cursor__lt=F("dataset__last_number"))


def sweep() -> None:
    queue.wake_all(queue.START_DUE_RUNS, _BEHIND.values_list("dataset", flat=True))


def start_due_runs(*, dataset_id: int) -> None:
    # The configs that are furthest behind go first, so that the team's rate limit starves none.
    behind = _BEHIND.filter(dataset=dataset_id).order_by("cursor", "pk").values_list("pk", "dataset__team")
    if behind and flags.is_on(flags.AUTO_POPULATE, behind[0][1]):
        for config_id, _ in behind:
            _start_if_due(config_id)


def window_closes_at(config: EvaluationConfig) -> datetime | None:
    """When the rows that wait for an automatic run are due, if any do."""
    waiting = config.dataset.versions.filter(number__gt=config.cursor).order_by("number")
    opened_at = waiting.values_list("created_at", flat=True).first()
    return opened_at + timedelta(seconds=config.debounce_seconds) if opened_at else None


def is_still_running(config: EvaluationConfig) -> bool:
    """Whether new rows must wait for an automatic run that is under way.

    They wait while its quick checks are running, or while every evaluator of the config is. So one slow
    evaluator does not hold up the others.
    """
    jobs = RunJob.objects.filter(run__config=config, run__trigger=Trigger.AUTO)
    if jobs.filter(is_replay=True).exists():
        # A run that waits on a candidate which the config no longer names holds up nothing.
        asked = dict(jobs.values_list("run", "run__candidate"))
        jobs = jobs.filter(run__in=[pk for pk, candidate in asked.items() if candidate == config.candidate])
    busy = dict(jobs.values_list("evaluators__version", "lane").distinct())
    return (
        Lane.QUICK in busy.values()
        or not config.evaluators.with_versions().exclude(Q(used_version__in=list(busy))).exists()
    )


def allowed_at(bucket: TokenBucket) -> datetime:
    """When the bucket next has a token. It holds 15 seconds' worth, so that bursts stay near the limit."""
    return bucket.full_at - _time_per_token() * max(0, limits.MAX_AUTO_RUNS // 4 - 1)


def _time_per_token() -> timedelta:
    return timedelta(minutes=1) / limits.MAX_AUTO_RUNS


@transaction.atomic
def _start_if_due(config_id: int) -> None:
    config = EvaluationConfig.with_deleted.locked().select_related("dataset").filter(pk=config_id).first()
    # If a run is still going, the end of its job wakes this again.
    if config is None or not config.auto_run_on_append or is_still_running(config):
        return
    dataset, now, due_at = config.dataset, clock.now(), window_closes_at(config)
    if due_at is None:
        return
    if due_at > now:
        queue.wake(queue.START_DUE_RUNS, dataset.pk, at=due_at)
        return
    bucket, _ = TokenBucket.objects.locked().get_or_create(team_id=dataset.team_id, defaults={"full_at": now})
    if allowed_at(bucket) > now:
        queue.wake(queue.START_DUE_RUNS, dataset.pk, at=allowed_at(bucket))
        return

    last = min(dataset.last_number, config.cursor + limits.MAX_DELTA_ROWS)
    versions = dataset.versions.filter(number__gt=config.cursor, number__lte=last)
    if queueing.queue_automatic(config, versions=versions):
        bucket.full_at = max(bucket.full_at, now) + _time_per_token()
        bucket.save()
    else:
        queue.wake(queue.START_DUE_RUNS, dataset.pk)
    config.cursor = max(config.cursor, last)
    config.save(update_fields=["cursor"])


class Forecast(NamedTuple):
    """What a config's automatic runs will do next."""

    waiting: int = 0  # New or changed rows that no automatic run has taken.
    next_run_at: datetime | None = None
    held_by: str = ""
    calls_per_day: float = 0
    replay_calls: float = 0  # For one row.
    replay_cost: float | None = None


def forecasts(configs: Iterable[EvaluationConfig]) -> dict[int, Forecast]:
    """Each config's forecast, by its id."""
    configs = list(configs)
    rate = cache(rows_per_day)
    remote_kinds = [kind for kind, check in KINDS.items() if check.lane == Lane.REMOTE]
    uses = ConfigEvaluator.objects.with_versions().filter(Q(used_kind__in=remote_kinds), config__in=configs)
    remote_uses = list(uses.values_list("config", flat=True))
    found = {}
    for config in configs:
        replay = replay_estimate.per_row(config.candidate, config.dataset)
        calls_per_row = remote_uses.count(config.pk) + replay.calls
        found[config.pk] = _next_run(config)._replace(
            calls_per_day=calls_per_row * rate(config.dataset) if calls_per_row else 0,
            replay_calls=replay.calls,
            replay_cost=replay.cost,
        )
    return found


def rows_per_day(dataset: Dataset) -> float:
    """Estimated from the times of the newest conversations of the last week."""
    now = clock.now()
    newest = dataset.rows.order_by("-pk").values_list("occurred_at", flat=True)[:SAMPLE_ROWS]
    recent = [at for at in newest if now - timedelta(days=7) < at <= now]
    shortest = timedelta(hours=1) if len(recent) == SAMPLE_ROWS else timedelta(days=1)
    return len(recent) / (max(now - min(recent), shortest) / timedelta(days=1)) if recent else 0


def _next_run(config: EvaluationConfig) -> Forecast:
    waiting, team_id = config.dataset.last_number - config.cursor, config.dataset.team_id
    if not config.auto_run_on_append or waiting <= 0:
        return Forecast()
    if not flags.is_on(flags.AUTO_POPULATE, team_id):
        return Forecast(waiting, held_by="Automatic runs are switched off for this team.")
    if is_still_running(config):
        return Forecast(waiting, held_by="They join the next run, which starts when the present one ends.")
    due_at = window_closes_at(config)
    bucket = TokenBucket.objects.filter(team=team_id).first()
    if due_at and bucket and (token_at := allowed_at(bucket)) > max(due_at, clock.now()):
        return Forecast(
            waiting, token_at, f"The team's limit is {limits.MAX_AUTO_RUNS} automatic runs a minute."
        )
    return Forecast(waiting, due_at)
