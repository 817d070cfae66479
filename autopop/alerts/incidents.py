"""Opening and resolving alerts. Call these in the transaction that begins or ends the cause."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from autopop import clock, queue
from autopop.models import Alert, AlertKind, Channel, Delivery, DeliveryEvent


@transaction.atomic
def open_alert(*, team_id: int, kind: AlertKind, subject: str, message: str, **about: Any) -> None:
    """Open an alert, unless this incident already has one. `about` are its other fields."""
    details = {"message": message, "opened_at": clock.now(), **about}
    alert, is_new = Alert.objects.get_or_create(
        team_id=team_id, kind=kind, subject=subject, resolved_at=None, defaults=details
    )
    if is_new:
        channels = Channel.objects.filter(team=team_id, kinds__contains=[kind]).values_list("pk", flat=True)
        _deliver([(alert.pk, channel) for channel in channels], DeliveryEvent.OPENED, alert.opened_at)


@transaction.atomic(savepoint=False)
def resolve(alerts: QuerySet[Alert]) -> None:
    """The channels that were told of an alert's start are told of its end."""
    still_open = alerts.filter(resolved_at=None).select_for_update(no_key=True, of=("self",)).order_by("pk")
    if ids := list(still_open.values_list("pk", flat=True)):
        now = clock.now()
        Alert.objects.filter(pk__in=ids).update(resolved_at=now)
        told = Delivery.objects.filter(alert__in=ids).values_list("alert", "channel")
        _deliver(told, DeliveryEvent.RESOLVED, now)


def _deliver(targets: Iterable[tuple[int | None, int]], event: DeliveryEvent, now: datetime) -> None:
    deliveries = Delivery.objects.bulk_create(
        Delivery(alert_id=alert, channel_id=channel, event=event, created_at=now, due_at=now)
        for alert, channel in targets
    )
    queue.wake_all(queue.DELIVER, [delivery.pk for delivery in deliveries])
