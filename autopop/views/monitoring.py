"""What operators use: the health check, metrics, the status page and the rollout of flags."""

from dataclasses import dataclass

from django import db
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client.exposition import choose_encoder

from autopop.form_parts.team_forms import FLAG_MODES, FlagModeForm, TeamFlagForm
from autopop.models import Flag, Heartbeat, Team
from autopop.monitoring.metrics import MetricsCollector
from autopop.server import database, heartbeats
from autopop.tables.teams import HeartbeatTable
from autopop.teams import flags, rollout
from autopop.views.access import UserRequest, signed_in
from autopop.views.common import page_of

TITLES = {
    flags.EVALUATIONS: ("Evaluations", "Datasets, evaluators, providers and runs started by hand."),
    flags.AUTO_POPULATE: ("Auto-populate", "Rules, their backfills and automatic runs."),
}


@require_safe
@never_cache
def healthz(request: HttpRequest) -> HttpResponse:
    try:
        problem = None if database.is_migrated() else "The database is not migrated. Run `autopop migrate`."
    except db.Error:
        problem = "The database cannot be reached."
    return HttpResponse(f"{problem or 'ok'}\n", status=503 if problem else 200, content_type="text/plain")


@require_safe
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    if not settings.METRICS_TOKEN:
        cure = "Metrics are closed. To open them, set AUTOPOP_METRICS_TOKEN.\n"
        return HttpResponse(cure, status=404, content_type="text/plain")
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not constant_time_compare(token, settings.METRICS_TOKEN):
        cure = "Send the header Authorization: Bearer, with the value of AUTOPOP_METRICS_TOKEN.\n"
        return HttpResponse(
            cure, status=401, content_type="text/plain", headers={"WWW-Authenticate": "Bearer"}
        )
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(MetricsCollector()), content_type=content_type)


@require_safe
@signed_in
def status(request: UserRequest) -> HttpResponse:
    if not request.user.is_superuser:
        raise PermissionDenied("Only an operator of this installation can see its status.")
    workers = Heartbeat.objects.order_by("machine", "cluster", "-seen_at")
    context = {
        "families": sorted(MetricsCollector().collect(), key=lambda family: family.type != "gauge"),
        "table": HeartbeatTable(workers, request, empty_text="None is running."),
        "alive": set(heartbeats.alive().values_list("pk", flat=True)),
        "has_metrics": bool(settings.METRICS_TOKEN),
    }
    return render(request, "monitoring/status.html", context)


@dataclass
class FlagCell:
    flag: str
    is_ticked: bool
    lacks: list[str]


@signed_in
def flag_rollout(request: UserRequest) -> HttpResponse:
    if not request.user.is_superuser:
        raise PermissionDenied("Only an operator of this installation can roll out flags.")
    if request.method == "POST":
        form = TeamFlagForm(request.POST) if "team" in request.POST else FlagModeForm(request.POST)
        if form.is_valid():
            # The fragment puts the reader back at the control that they used.
            return redirect(f"{request.get_full_path()}#{form.apply()}")
        messages.error(request, f"Nothing was changed. {next(iter(form.errors.values()))[0]}")
        return redirect(request.get_full_path())

    stored = {flag.name: flag for flag in Flag.objects.filter(name__in=flags.NEEDS)}
    ticked = {name: rollout.teams_with(stored[name]) for name in flags.NEEDS}
    columns = [
        {
            "flag": stored[name],
            "title": TITLES[name][0],
            "gates": TITLES[name][1],
            "needs": [TITLES[other][0] for other in needed if other != name],
            "mode": rollout.mode_of(stored[name]),
            "active": len(ticked[name].intersection(*(ticked[other] for other in needed))),
        }
        for name, needed in flags.NEEDS.items()
    ]

    def cell(name: str, team: Team) -> FlagCell:
        lacks = [TITLES[other][0] for other in flags.NEEDS[name] if team.pk not in ticked[other]]
        return FlagCell(name, team.pk in ticked[name], lacks)

    search = request.GET.get("q", "").replace("\0", "").strip()
    page = page_of(request, Team.objects.filter(name__icontains=search), "name")
    rows = [(team, [cell(name, team) for name in flags.NEEDS]) for team in page.items]
    context = {"columns": columns, "rows": rows, "page": page, "search": search, "modes": FLAG_MODES}
    return render(request, "monitoring/rollout.html", context | {"team_count": Team.objects.count()})
