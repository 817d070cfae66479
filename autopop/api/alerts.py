from dataclasses import dataclass
from datetime import datetime

from ninja import Query

from autopop.api.base import Listing, Request, Router, Window, fill
from autopop.models import AlertKind

router = Router("Alerts", flag=None)


@dataclass
class AlertOut:
    id: int
    kind: AlertKind
    message: str
    opened_at: datetime
    resolved_at: datetime | None


@router.get("/alerts", response=Listing[AlertOut])
def list_alerts(request: Request, window: Query[Window]) -> Listing[AlertOut]:
    """The newest comes first."""
    return window.listing(request.auth.alerts.all(), lambda alert: fill(AlertOut, alert), order=("-id",))
