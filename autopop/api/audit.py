from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ninja import Query
from pydantic import Field

from autopop.api.base import Listing, Request, Router, Window, fill, open_to
from autopop.models import ActorKind, KeyScope
from autopop.teams import audit

router = Router("Audit log", flag=None)


class AuditQuery(Window):
    kind: str = Field("", description="An action up to its dot, such as `rule`.")
    subject: str = Field("", description="Part of the subject.")
    actor_kind: ActorKind | None = None
    actor: str = Field("", description="Part of the actor's name.")


@dataclass
class AuditEntryOut:
    id: int
    created_at: datetime
    actor_kind: ActorKind
    actor: str
    action: str
    subject: str
    before: dict[str, Any]
    after: dict[str, Any]


@router.get("/audit", response=Listing[AuditEntryOut])
@open_to(KeyScope.FULL)
def list_audit_entries(request: Request, query: Query[AuditQuery]) -> Listing[AuditEntryOut]:
    """The newest comes first. For a change, `before` and `after` hold only what differs."""
    found = audit.entries(
        request.auth, **query.model_dump(exclude=set(Window.model_fields), exclude_none=True)
    )
    return query.listing(found, lambda entry: fill(AuditEntryOut, entry), order=("-id",))
