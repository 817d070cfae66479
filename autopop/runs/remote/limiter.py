"""The limits on outside calls, shared out under the team's lock so that they hold across all workers."""

import math
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from autopop import limits
from autopop.db import bulk, clock, counters, queue
from autopop.db.bulk import Record
from autopop.models import (
    DailyUsage,
    EvaluationConfig,
    Metric,
    Provider,
    ProviderKind,
    Reservation,
    RunJob,
    Team,
    WaitCause,
)
from autopop.runs.leases import LEASE
from autopop.runs.remote.budget import spent_today


class ConcurrencyLimiter:
    """What one caller may do: how many calls at once, which inputs it pays for, and how many in all."""

    def __init__(self, *, provider: Provider, job: RunJob | None = None) -> None:
        self.job = job
        self.hold = Reservation(team_id=provider.team_id, config_id=job.run.config_id if job else None)
        self.is_paid = provider.kind != ProviderKind.HTTP
        self.limit = ""  # the one that last held it back

    def lock(self) -> None:
        """Call this first, inside a transaction."""
        self.team = Team.objects.locked().get(pk=self.hold.team_id)
        self.now = clock.now()
        self.others = list(self.team.reservations.filter(until__gt=self.now).exclude(pk=self.hold.pk))

    def paid_for_by_others(self) -> set[UUID]:
        return {digest for hold in self.others for digest in hold.digests}

    def slots(self) -> int:
        """A fair part of what is free. A caller that has more gives it up as its calls end."""
        config_id = self.hold.config_id or 0
        rivals = [*self._waiting(WaitCause.SLOTS).values_list("run__config", flat=True)]
        rivals += [hold.config_id or 0 for hold in self.others]
        at_once = EvaluationConfig.with_deleted.filter(pk=config_id).values_list("max_concurrent", flat=True)
        config_limit = at_once.first() or limits.MAX_TEAM_CALLS
        config_part = min(config_limit, math.ceil(limits.MAX_TEAM_CALLS / len({config_id, *rivals})))
        in_config = config_part - sum(hold.slots for hold in self.others if hold.config_id == config_id)
        in_team = limits.MAX_TEAM_CALLS - sum(hold.slots for hold in self.others)
        if in_config <= 0 and config_part == config_limit:
            self.limit = f"The config's limit of {config_limit} calls at once is taken up by other work."
        else:
            self.limit = (
                f"The team's limit of {limits.MAX_TEAM_CALLS} calls at once is taken up by other work."
            )
        return max(0, min(in_config, in_team, math.ceil(config_part / (1 + rivals.count(config_id)))))

    def affordable(self, wanted: int, *, besides: int = 0) -> int:
        """How many more calls today's budget has room for, besides those that this caller has in hand."""
        if not self.is_paid or not wanted:
            return wanted
        usage, calls, cost = spent_today(self.team), self.team.daily_call_budget, self.team.daily_cost_budget
        if cost is not None and usage.cost >= cost:
            self.limit = f"The team has spent its daily budget of {cost:,.2f}."
            return 0
        room = max(0, calls - usage.calls - besides - sum(hold.reserved for hold in self.others))
        if room < wanted:
            self.limit = f"The team has used its daily budget of {calls:,} judge calls."
        return min(wanted, room)

    @property
    def budget_renews_at(self) -> datetime:
        return clock.start_of_day(self.now) + timedelta(days=1)

    def keep(
        self, *, slots: int, calls: int = 0, digests: Sequence[UUID] = (), seconds: float = LEASE.seconds
    ) -> None:
        may_leave_room = slots < self.hold.slots or slots > self.hold.slots == 0
        self._wake_awaiting(set(self.hold.digests) - set(digests))
        self.hold.slots, self.hold.digests = slots, list(digests)
        self.hold.reserved = calls if self.is_paid else 0
        self.hold.until = self.now + timedelta(seconds=seconds)
        self.hold.save()
        if may_leave_room:
            self._wake_waiting(WaitCause.SLOTS)

    def spend(self, calls: Sequence[Record]) -> None:
        if calls and self.is_paid:
            usage = {
                "team_id": self.hold.team_id,
                "day": clock.start_of_day(clock.now()),
                "calls": len(calls),
                "tokens": sum(call["input_tokens"] + call["output_tokens"] for call in calls),
                "cost": sum(call["cost"] or 0 for call in calls),
            }
            counted = {
                Metric.JUDGE_CALLS: len(calls),
                Metric.INPUT_TOKENS: sum(call["input_tokens"] for call in calls),
                Metric.OUTPUT_TOKENS: sum(call["output_tokens"] for call in calls),
            }
            with transaction.atomic():
                bulk.add(DailyUsage, [usage], key=["team_id", "day"])
                counters.add(self.hold.team_id, counted)

    @transaction.atomic
    def release(self) -> None:
        # Jobs begin to wait under this lock, so none can miss its wake-up.
        list(Team.objects.locked().filter(pk=self.hold.team_id).values("pk"))
        self._wake_awaiting(self.hold.digests)
        if self.hold.reserved:
            self._wake_waiting(WaitCause.BUDGET)
        is_in_line = not self.job or RunJob.objects.filter(pk=self.job.pk, waits_for=WaitCause.SLOTS).exists()
        if self.hold.slots or not is_in_line:
            self._wake_waiting(WaitCause.SLOTS)
        Reservation.objects.filter(pk=self.hold.pk).delete()

    def _waiting(self, wait: WaitCause) -> QuerySet[RunJob]:
        waiting = RunJob.objects.filter(run__team=self.hold.team_id, waits_for=wait)
        return waiting.exclude(pk=self.job.pk) if self.job else waiting

    def _wake_waiting(self, wait: WaitCause) -> None:
        """The oldest of each config that no worker has. Each one that leaves the line wakes the next."""
        oldest = self._waiting(wait).filter(lease=None).order_by("run__config", "pk").distinct("run__config")
        queue.wake_all(queue.RUN_CALLS, oldest.values_list("pk", flat=True))

    def _wake_awaiting(self, digests: Collection[UUID]) -> None:
        if digests:
            # Its own job too, which another worker may have taken before this one let go.
            waiting = RunJob.objects.filter(run__team=self.hold.team_id, waits_for=WaitCause.ANSWERS)
            awaiting = waiting.filter(awaited__overlap=list(digests))
            queue.wake_all(queue.RUN_CALLS, awaiting.values_list("pk", flat=True))


def prune() -> None:
    Reservation.objects.filter(until__lt=clock.now() - timedelta(hours=1)).delete()
