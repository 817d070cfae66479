from dataclasses import dataclass
from datetime import datetime

from ninja import Query

from autopop.alerts.notices import link_to
from autopop.api.base import Listing, Request, Router, Window, fill
from autopop.models import AlertKind
from autopop.templatetags.alerts import SUBJECTS

router = Router("Alerts", flag=None)


@dataclass
class AlertOut:
    id: int
    kind: AlertKind
    message: str
    url: str
    opened_at: datetime
    resolved_at: datetime | None


@router.get("/alerts", response=Listing[AlertOut])
def list_alerts(request: Request, window: Query[Window]) -> Listing[AlertOut]:
    """The newest comes first."""
    alerts = request.auth.alerts.select_related(*SUBJECTS)
    return window.listing(alerts, lambda alert: fill(AlertOut, alert, url=link_to(alert)), order=("-id",))
