"""A team's audit log."""

from django.http import HttpResponse
from django.shortcuts import render

from autopop.models import ActorKind, AuditEntry, Role
from autopop.teams import audit
from autopop.views.access import TeamRequest, team_view
from autopop.views.common import page_of

FILTERS = ["kind", "actor_kind", "actor", "subject"]


@team_view(Role.ADMIN)
def index(request: TeamRequest) -> HttpResponse:
    wanted = {name: request.GET.get(name, "").strip() for name in FILTERS}
    page = page_of(request, audit.entries(request.team, **wanted), "-id", size=_size)
    context = {
        "page": page,
        "entries": [(entry, audit.lines(entry.before, entry.after)) for entry in page.items],
        "wanted": wanted,
        "is_filtered": any(wanted.values()),
        "kinds": request.team.audit_entries.order_by("kind").values_list("kind", flat=True).distinct(),
        "actor_kinds": ActorKind.choices,
    }
    return render(request, "teams/audit.html", context)


def _size(entry: AuditEntry) -> int:
    return len(str(entry.before)) + len(str(entry.after))
