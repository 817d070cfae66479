"""Shares out a team's concurrent calls, and its daily budget, between the jobs of all workers.

Each job keeps its share in a `Reservation`, which it renews under the team's lock at every step. A slot is
the right to have one call in flight. For example, a team may make 64 calls at once, and has two busy configs
that allow 5 and 100. Each config gets at most half, so they get 5 and 32. If the second has two jobs,
they get 16 each.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet

from autopop import limits
from autopop.db import clock, queue
from autopop.models import EvaluationConfig, Provider, Reservation, RunJob, Team, WaitCause
from autopop.runs.remote import budget

# A job queues several calls for each slot, so that no slot is idle while a step commits.
CALLS_PER_SLOT = 4
# Granted calls are made even after a money budget runs out, so a team that has one queues fewer.
CALLS_PER_SLOT_WITH_COST_BUDGET = 2


class Deferral(NamedTuple):
    """Why a job has to wait, and until when if that is known."""

    cause: WaitCause | None  # None when a feature flag is off, which the run's page finds out by itself.
    reason: str
    until: datetime | None = None
    # Jobs wake each other as they release. A dead worker cannot, so its reservation's expiry is a wake-up.
    recheck_at: datetime | None = None


class Allowance(NamedTuple):
    slots: int
    new_calls: int
    limited_by: Deferral  # The limit to name if this is less than was wanted.


class ConcurrencyLimiter:
    """One job's reservation. An evaluator's trial has a reservation too, but no job."""

    def __init__(self, *, provider: Provider, job: RunJob | None = None) -> None:
        self.job, self.is_billed = job, provider.is_billed
        self.reservation = Reservation(team_id=provider.team_id, config_id=job.run.config_id if job else None)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the team's lock. Jobs also defer and release under it, so that none misses its wake-up."""
        with transaction.atomic():
            self.team = Team.objects.locked().get(pk=self.reservation.team_id)
            yield

    def acquire(
        self,
        *,
        wanted: int,
        granted: int = 0,
        slots_in_use: int = 0,
        calls_per_slot: int = CALLS_PER_SLOT,
        seconds: float = RunJob.LEASE_TIME.seconds,
    ) -> Allowance:
        """Reserve slots and budget for up to `wanted` calls, which include those already `granted`.

        Call it inside `locked`. Slots in use stay reserved until their calls end, even above a fair share.
        """
        now = clock.now()
        others = list(self.team.reservations.filter(until__gt=now).exclude(pk=self.reservation.pk))
        first_expiry = min((other.until for other in others), default=None)
        free_slots, reason = self._fair_share(others) if wanted else (0, "")
        limited_by = Deferral(WaitCause.SLOTS, reason, recheck_at=first_expiry)

        if self.team.daily_cost_budget is not None:
            calls_per_slot = min(calls_per_slot, CALLS_PER_SLOT_WITH_COST_BUDGET)
        new_calls = max(0, min(wanted, free_slots * calls_per_slot) - granted)
        if new_calls and self.is_billed:
            reserved = granted + sum(other.reserved for other in others)
            calls_left, reason = budget.calls_left(self.team, reserved=reserved)
            if calls_left < new_calls:
                tomorrow = clock.start_of_day(now) + timedelta(days=1)
                new_calls, limited_by = calls_left, Deferral(WaitCause.BUDGET, reason, tomorrow, first_expiry)

        slots = min(free_slots, granted + new_calls)
        self._save(max(slots, slots_in_use), granted + new_calls, until=now + timedelta(seconds=seconds))
        return Allowance(slots, new_calls, limited_by)

    @transaction.atomic
    def release(self) -> None:
        """Give everything back, and wake the jobs that wait for it."""
        Team.objects.filter(pk=self.reservation.team_id).lock_all()
        if self.reservation.reserved:
            self._wake_waiting(WaitCause.BUDGET)
        # A job that was woken for a slot and did not need it passes the wake-up on.
        is_waiting = not self.job or RunJob.objects.filter(pk=self.job.pk, waits_for=WaitCause.SLOTS).exists()
        if self.reservation.slots or not is_waiting:
            self._wake_waiting(WaitCause.SLOTS)
        Reservation.objects.filter(pk=self.reservation.pk).delete()

    def _fair_share(self, others: list[Reservation]) -> tuple[int, str]:
        """The slots that this job may have, and a sentence on which limit bounds them."""
        config_id, team_limit = self.reservation.config_id, limits.MAX_TEAM_CALLS
        own_limit = EvaluationConfig.with_deleted.filter(pk=config_id or 0).values_list("max_concurrent")
        (config_limit,) = own_limit.first() or (team_limit,)
        # The config of each other job that has slots or waits for them.
        competing = [other.config_id for other in others]
        competing += self._waiting(WaitCause.SLOTS).values_list("run__config", flat=True)
        config_share = min(config_limit, math.ceil(team_limit / len({config_id, *competing})))
        job_share = math.ceil(config_share / (1 + competing.count(config_id)))
        free_in_config = config_share - sum(other.slots for other in others if other.config_id == config_id)
        free_in_team = team_limit - sum(other.slots for other in others)
        is_config_full = free_in_config <= 0 and config_share == config_limit
        owner, limit = ("config", config_limit) if is_config_full else ("team", team_limit)
        reason = f"The {owner}'s limit of {limit} calls at once is taken up by other work."
        return max(0, min(job_share, free_in_config, free_in_team)), reason

    def _save(self, slots: int, calls: int, *, until: datetime) -> None:
        reservation, slots_before = self.reservation, self.reservation.slots
        reservation.slots, reservation.until = slots, until
        reservation.reserved = calls if self.is_billed else 0
        reservation.save()
        # A job that gets its first slots wakes the next waiting job too, in case there are more to be had.
        if slots < slots_before or (slots and not slots_before):
            self._wake_waiting(WaitCause.SLOTS)

    def _waiting(self, cause: WaitCause) -> QuerySet[RunJob]:
        waiting = RunJob.objects.filter(run__team=self.reservation.team_id, waits_for=cause)
        return waiting.exclude(pk=self.job.pk) if self.job else waiting

    def _wake_waiting(self, cause: WaitCause) -> None:
        """Wake the oldest waiting job of each config. Each of those wakes the next when it stops waiting."""
        oldest = self._waiting(cause).filter(lease=None).order_by("run__config", "pk").distinct("run__config")
        queue.wake_all(queue.RUN_CALLS, oldest.values_list("pk", flat=True))


def prune() -> None:
    """Delete the reservations that dead workers left behind."""
    Reservation.objects.filter(until__lt=clock.now() - timedelta(hours=1)).delete()
