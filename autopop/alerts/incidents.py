"""Opening and resolving alerts. Call these in the transaction that begins or ends the cause."""

from django.db.models import Model, QuerySet

from autopop import clock
from autopop.models import Alert, AlertKind


def open_alert(*, team_id: int, kind: AlertKind, subject: str, message: str, **about: Model) -> None:
    """Open an alert, unless this incident already has one."""
    details = {"message": message, "opened_at": clock.now(), **about}
    Alert.objects.get_or_create(
        team_id=team_id, kind=kind, subject=subject, resolved_at=None, defaults=details
    )


def resolve(alerts: QuerySet[Alert]) -> None:
    alerts.filter(resolved_at=None).update(resolved_at=clock.now())
