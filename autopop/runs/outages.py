"""A provider that is down: its jobs wait for longer each time, and if it stays down an alert says so."""

from datetime import timedelta

from django.db import transaction

from autopop import clock, queue
from autopop.alerts import incidents
from autopop.models import AlertKind, Outage, Provider, RunJob, Team, Wait

FIRST_WAIT_SECONDS = 5
LONGEST_WAIT_SECONDS = 120
LONGEST_ASKED_WAIT_SECONDS = 24 * 3600
FAILURES_TO_ALERT = 3


def ongoing(version_id: int) -> Outage | None:
    return Outage.objects.filter(version=version_id, retry_at__gt=clock.now()).first()


@transaction.atomic
def note(provider: Provider, *, version_id: int, reason: str, retry_after: float = 0) -> Outage:
    Team.objects.locked().get(pk=provider.team_id)
    now = clock.now()
    outage, _ = Outage.objects.get_or_create(
        version_id=version_id, defaults={"provider": provider, "retry_at": now}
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
def end(provider: Provider, *, version_id: int) -> None:
    """It has answered."""
    # An answer that was on its way when the wait began does not cut it short.
    if not provider.outages.exists() or ongoing(version_id):
        return
    Team.objects.locked().get(pk=provider.team_id)
    waiting = RunJob.objects.filter(run__team=provider.team_id, waits_for=Wait.PROVIDER)
    queue.wake_all(
        queue.RUN_CALLS, waiting.filter(evaluators__version=version_id).values_list("pk", flat=True)
    )
    # Another evaluator's outage stands only while some job still waits on it.
    still_awaited = waiting.exclude(evaluators__version=version_id).values("evaluators__version")
    provider.outages.exclude(version__in=still_awaited).delete()
    if not provider.outages.exists():
        incidents.resolve(provider.alerts.all())
