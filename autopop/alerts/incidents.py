"""Opens, resolves and closes alerts. Call these in the transaction that starts or ends the alert's cause."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from autopop.db import clock, queue
from autopop.models import Alert, AlertKind, Channel, Delivery, DeliveryEvent

_RECOVERIES = {
    AlertKind.RULE_DISABLED: "The rule is running again.",
    AlertKind.CONFIG_FAILING: "A run of the config has given scores again.",
    AlertKind.PROVIDER_DOWN: "No run is waiting for the provider now.",
    AlertKind.BUDGET_SPENT: "The team has budget left for today.",
    AlertKind.SOURCE_SILENT: "The source is sending again.",
    AlertKind.WORK_OVERDUE: "The late work is moving again.",
    AlertKind.SCORE_DROP: "The scores are back.",
}


@transaction.atomic
def open_alert(*, team_id: int, kind: AlertKind, subject: str, message: str, **about: Any) -> None:
    """Open an alert, unless this incident already has one. `about` sets its other fields, such as `rule`."""
    details = {"message": message, "opened_at": clock.now(), **about}
    alert, is_new = Alert.objects.get_or_create(
        team_id=team_id, kind=kind, subject=subject, resolved_at=None, defaults=details
    )
    if is_new:
        channels = Channel.objects.filter(team=team_id, kinds__contains=[kind]).values_list("pk", flat=True)
        _deliver([(alert.pk, channel) for channel in channels], DeliveryEvent.OPENED, alert.opened_at)


def resolve(alerts: QuerySet[Alert], resolution: str = "") -> None:
    """End alerts whose cause has ended. Without a `resolution`, each gets the standard text of its kind."""
    _end(alerts, DeliveryEvent.RESOLVED, resolution)


def close(alerts: QuerySet[Alert], reason: str) -> None:
    """End alerts for another reason than recovery, such as their subject being deleted or switched off."""
    _end(alerts, DeliveryEvent.CLOSED, reason)


@transaction.atomic(savepoint=False)
def _end(alerts: QuerySet[Alert], event: DeliveryEvent, resolution: str) -> None:
    """The channels that were told of an alert's start are told of its end."""
    still_open = Alert.objects.locked().filter(pk__in=alerts.values("pk"), resolved_at=None)
    for pk, kind in list(still_open.values_list("pk", "kind")):
        now = clock.now()
        Alert.objects.filter(pk=pk).update(
            resolved_at=now,
            is_closed=event == DeliveryEvent.CLOSED,
            resolution=resolution or _RECOVERIES[AlertKind(kind)],
        )
        _deliver(Delivery.objects.filter(alert=pk).values_list("alert", "channel"), event, now)


def _deliver(targets: Iterable[tuple[int | None, int]], event: DeliveryEvent, now: datetime) -> None:
    deliveries = Delivery.objects.bulk_create(
        Delivery(alert_id=alert, channel_id=channel, event=event, created_at=now, due_at=now)
        for alert, channel in targets
    )
    queue.wake_all(queue.DELIVER, [delivery.pk for delivery in deliveries])
