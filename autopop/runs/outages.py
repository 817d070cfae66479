"""A provider that is down: its jobs wait for longer each time, and if it stays down an alert says so."""

from datetime import timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import Q

from autopop import clock, queue
from autopop.alerts import incidents
from autopop.models import AlertKind, Outage, Provider, RunJob, Team, Wait

FIRST_WAIT_SECONDS = 5
LONGEST_WAIT_SECONDS = 120
LONGEST_ASKED_WAIT_SECONDS = 24 * 3600
FAILURES_TO_ALERT = 3


class Caller(NamedTuple):
    """An evaluator's version, or else a run's candidate."""

    version_id: int | None = None
    run_id: int | None = None

    @property
    def its_jobs(self) -> Q:
        return (
            Q(evaluators__version=self.version_id) if self.version_id else Q(run=self.run_id, is_replay=True)
        )


def ongoing(caller: Caller) -> Outage | None:
    return Outage.objects.filter(**caller._asdict(), retry_at__gt=clock.now()).first()


@transaction.atomic
def note(provider: Provider, *, caller: Caller, reason: str, retry_after: float = 0) -> Outage:
    Team.objects.locked().get(pk=provider.team_id)
    now = clock.now()
    outage, _ = Outage.objects.get_or_create(
        **caller._asdict(), defaults={"provider": provider, "retry_at": now}
    )
    # Jobs that fail together count once.
    outage.failures += outage.retry_at <= now
    backoff = min(FIRST_WAIT_SECONDS * 2 ** min(outage.failures - 1, 10), LONGEST_WAIT_SECONDS)
    wait = timedelta(seconds=max(backoff, min(retry_after, LONGEST_ASKED_WAIT_SECONDS)))
    outage.reason, outage.retry_at = f"{provider.name}: {reason}", max(outage.retry_at, now + wait)
    outage.save()
    if outage.failures >= FAILURES_TO_ALERT:
        incidents.open_alert(
            team_id=provider.team_id,
            kind=AlertKind.PROVIDER_DOWN,
            subject=f"provider/{provider.pk}",
            message=f"Runs are waiting for the provider {provider}, which is down or refuses them.",
            provider=provider,
        )
    return outage


@transaction.atomic
def end(provider: Provider, *, caller: Caller) -> None:
    """It has answered."""
    # An answer that was on its way when the wait began does not cut it short.
    if not provider.outages.exists() or ongoing(caller):
        return
    Team.objects.locked().get(pk=provider.team_id)
    waiting = RunJob.objects.filter(run__team=provider.team_id, waits_for=Wait.PROVIDER)
    queue.wake_all(queue.RUN_CALLS, waiting.filter(caller.its_jobs).values_list("pk", flat=True))
    # Another caller's outage stands only while some job still waits on it.
    others = waiting.exclude(caller.its_jobs)
    by_evaluators = Q(version__in=others.filter(evaluators__isnull=False).values("evaluators__version"))
    provider.outages.exclude(by_evaluators | Q(run__in=others.filter(is_replay=True).values("run"))).delete()
    if not provider.outages.exists():
        incidents.resolve(provider.alerts.all())
