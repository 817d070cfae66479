from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from ninja import Query
from pydantic import Field

from autopop.alerts.payloads import link_to
from autopop.api.base import Listing, Request, Router, Window, fill
from autopop.models import AlertKind
from autopop.models.alerts import AlertState
from autopop.templatetags.alerts import SUBJECTS

router = Router("Alerts", flag=None)


@dataclass
class AlertOut:
    id: int
    kind: AlertKind
    message: str
    url: str
    opened_at: datetime
    resolved_at: Annotated[datetime | None, Field(description="When it was resolved or closed.")]
    state: Annotated[AlertState, Field(description="It is closed if it ended although its cause had not.")]
    resolution: Annotated[str, Field(description="How or why it ended.")]


@router.get("/alerts", response=Listing[AlertOut])
def list_alerts(request: Request, window: Query[Window]) -> Listing[AlertOut]:
    """The newest comes first."""
    alerts = request.auth.alerts.select_related(*SUBJECTS)
    return window.listing(alerts, lambda alert: fill(AlertOut, alert, url=link_to(alert)), order=("-id",))
