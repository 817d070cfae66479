"""A team's audit log."""

import json
from typing import Any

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
        "entries": [(entry, _lines(entry)) for entry in page.items],
        "wanted": wanted,
        "is_filtered": any(wanted.values()),
        "kinds": request.team.audit_entries.order_by("kind").values_list("kind", flat=True).distinct(),
        "actor_kinds": ActorKind.choices,
    }
    return render(request, "teams/audit.html", context)


def _size(entry: AuditEntry) -> int:
    return len(str(entry.before)) + len(str(entry.after))


def _lines(entry: AuditEntry) -> list[tuple[str, str, str]]:
    lines = [
        (name, _readable(entry.before.get(name)), _readable(entry.after.get(name)))
        for name in entry.after | entry.before
    ]
    return [line for line in lines if any(line[1:])]


def _readable(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case dict():
            return "\n".join(f"{name}: {_inline(each)}" for name, each in value.items())
        case list():
            return "\n".join(map(_inline, value))
    return str(value)


def _inline(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
