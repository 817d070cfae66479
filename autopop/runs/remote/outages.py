"""Tracks providers that are down. Their jobs back off, and an alert opens if a provider stays down."""

from datetime import timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import Q

from autopop.alerts import incidents
from autopop.db import clock, queue
from autopop.evaluators.remote import ProviderError
from autopop.models import Alert, AlertKind, Outage, Provider, RunEvaluator, RunJob, Team, WaitCause
from autopop.text import jsontext

FIRST_WAIT_SECONDS = 5
LONGEST_WAIT_SECONDS = 120
FAILURES_TO_ALERT = 3


class Caller(NamedTuple):
    """An evaluator's version, or a run's candidate. Each has its own outage, as its model may be at fault."""

    version_id: int | None = None
    run_id: int | None = None


def ongoing(caller: Caller) -> Outage | None:
    return Outage.objects.filter(**caller._asdict(), retry_at__gt=clock.now()).first()


@transaction.atomic
def record_failure(provider: Provider, *, caller: Caller, failure: ProviderError) -> Outage:
    Team.objects.lock(provider.team_id)
    now = clock.now()
    outage, _ = Outage.objects.get_or_create(
        **caller._asdict(), defaults={"provider": provider, "retry_at": now}
    )
    # Jobs that fail during the same wait count as one failure.
    outage.failures += outage.retry_at <= now
    backoff = min(FIRST_WAIT_SECONDS * 2 ** min(outage.failures - 1, 10), LONGEST_WAIT_SECONDS)
    wait = timedelta(seconds=max(backoff, failure.retry_after))
    outage.reason = jsontext.storable(f"{provider.name}: {str(failure)[:1000]}")
    outage.provider, outage.retry_at = provider, max(outage.retry_at, now + wait)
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
    """End the caller's outage, because the provider has answered, and wake the jobs that wait for it."""
    # An answer that was already in flight when the wait began does not cut the wait short.
    if not provider.outages.exists() or ongoing(caller):
        return
    Team.objects.lock(provider.team_id)
    own = Q(evaluators__version=caller.version_id) if caller.version_id else Q(run=caller.run_id)
    waiting = RunJob.objects.filter(own, run__team=provider.team_id, waits_for=WaitCause.PROVIDER)
    queue.wake_all(queue.RUN_CALLS, waiting.values_list("pk", flat=True))
    provider.outages.filter(**caller._asdict()).delete()
    close_unneeded(provider.team_id)


@transaction.atomic
def close_unneeded(team_id: int) -> None:
    """Delete the outages that no job waits on any more, and resolve the alerts that have no outage left."""
    Team.objects.filter(pk=team_id).lock_all()
    judging = RunEvaluator.objects.filter(job__run__team=team_id).values("version")
    replaying = RunJob.objects.filter(run__team=team_id, is_replay=True).values("run")
    outages = Outage.objects.filter(provider__team=team_id)
    outages.exclude(Q(version__in=judging) | Q(run__in=replaying)).delete()
    alerts = Alert.objects.filter(team=team_id, kind=AlertKind.PROVIDER_DOWN)
    incidents.resolve(alerts.exclude(provider__in=outages.values("provider")))


def sweep() -> None:
    """Close the outages of jobs that gave up, or were deleted with their dataset."""
    alerting = Alert.objects.filter(kind=AlertKind.PROVIDER_DOWN, resolved_at=None).values_list("team")
    for (team_id,) in alerting.union(Outage.objects.values_list("provider__team")):
        close_unneeded(team_id)
