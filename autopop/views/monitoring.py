"""The whole installation's figures, for its operators."""

from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client.exposition import choose_encoder

from autopop.models import Heartbeat
from autopop.monitoring.metrics import MetricsCollector
from autopop.server import heartbeats
from autopop.tables.teams import HeartbeatTable
from autopop.views.access import UserRequest, signed_in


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
