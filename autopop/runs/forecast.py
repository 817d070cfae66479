"""What auto-run will do next, for people to read."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from autopop import limits
from autopop.db import clock
from autopop.evaluators import KINDS
from autopop.evaluators.base import Lane
from autopop.models import ConfigEvaluator, Dataset, EvaluationConfig, TokenBucket
from autopop.runs import debounce
from autopop.teams import flags

SAMPLE_ROWS = 1000


class Outlook(NamedTuple):
    waiting: int = 0  # new or changed rows that no automatic run has taken
    next_run_at: datetime | None = None
    held_by: str = ""
    calls_per_day: float = 0


def outlooks(configs: Iterable[EvaluationConfig]) -> dict[int, Outlook]:
    configs = list(configs)
    rates = {dataset.pk: rows_per_day(dataset) for dataset in {config.dataset for config in configs}}
    remote_kinds = [kind for kind, check in KINDS.items() if check.lane == Lane.REMOTE]
    uses = ConfigEvaluator.objects.filter(config__in=configs, evaluator__current__kind__in=remote_kinds)
    callers = list(uses.values_list("config", flat=True))
    return {
        config.pk: _next_run(config)._replace(
            calls_per_day=rates[config.dataset_id] * (callers.count(config.pk) + bool(config.candidate))
        )
        for config in configs
    }


def rows_per_day(dataset: Dataset) -> float:
    """By the conversations' own times, over the newest rows of the last week and at least an hour."""
    now = clock.now()
    newest = dataset.rows.order_by("-pk").values_list("occurred_at", flat=True)[:SAMPLE_ROWS]
    recent = [at for at in newest if now - timedelta(days=7) < at <= now]
    shortest = timedelta(hours=1) if len(recent) == SAMPLE_ROWS else timedelta(days=1)
    return len(recent) / (max(now - min(recent), shortest) / timedelta(days=1)) if recent else 0


def _next_run(config: EvaluationConfig) -> Outlook:
    waiting, team_id = config.dataset.last_number - config.cursor, config.dataset.team_id
    if not config.auto_run_on_append or waiting <= 0:
        return Outlook()
    if not flags.is_on(flags.AUTO_POPULATE, team_id):
        return Outlook(waiting, held_by="Automatic runs are switched off for this team.")
    if debounce.is_still_running(config):
        return Outlook(waiting, held_by="They join the next run, which starts when the present one ends.")
    due_at = debounce.window_closes_at(config)
    allowance = TokenBucket.objects.filter(team=team_id).first()
    if due_at and allowance and (allowed_at := debounce.allowed_at(allowance)) > max(due_at, clock.now()):
        return Outlook(
            waiting, allowed_at, f"The team's limit is {limits.MAX_AUTO_RUNS} automatic runs a minute."
        )
    return Outlook(waiting, due_at)
