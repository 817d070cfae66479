"""The OTLP/HTTP endpoints under /v1/. Each response is protobuf or JSON, whichever its request was."""

import logging
from collections.abc import Callable
from typing import Any, Literal

from django.core import exceptions
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import re_path, resolve
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from autopop.api.base import ApiKey, read_body
from autopop.api.errors import RETRY_SECONDS, too_large
from autopop.errors import OverLimit, describe, is_outage
from autopop.models import KeyScope
from autopop.teams import audit
from autopop.teams.keys import Revoked
from autopop.traffic.otlp import problems
from autopop.traffic.otlp.decode_request import InvalidOtlp, Signal, decode
from autopop.traffic.otlp.ingest_spans import ingest_request, report_problem

logger = logging.getLogger(__name__)

JSON, PROTOBUF = "application/json", "application/x-protobuf"
MAX_REASONS = 10
_authenticate = ApiKey(flag=None, scope=KeyScope.INGEST)
# For each signal, the class of its response and the field that counts what was rejected.
_RESPONSES: dict[str, tuple[Any, str]] = {
    "traces": (ExportTraceServiceResponse, "rejected_spans"),
    "logs": (ExportLogsServiceResponse, "rejected_log_records"),
}
NO_METRICS = "autopop keeps no metrics, so these were discarded. OTEL_METRICS_EXPORTER=none stops them."


def middleware(
    respond: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    """Serves OTLP requests directly. They are many and small, and need none of the pages' middleware."""

    def answer(request: HttpRequest) -> HttpResponseBase:
        if not request.path_info.startswith("/v1/"):
            return respond(request)
        view, _, arguments = resolve(request.path_info.removeprefix("/v1"), urlconf=__name__)
        with audit.acting_as(None):
            response: HttpResponse = view(request, **arguments)
        response["Content-Length"] = len(response.content)
        return response

    return answer


def export(request: HttpRequest, signal: Signal | Literal["metrics"]) -> HttpResponse:
    try:
        return _export(request, signal)
    except Revoked as error:
        return _error(request, 401, str(error), **{"WWW-Authenticate": "Bearer"})
    except exceptions.PermissionDenied as error:
        return _error(request, 403, str(error))
    except exceptions.ValidationError as error:
        is_unsupported = "Content-Encoding" in error.update_error_dict({})
        return _error(request, 415 if is_unsupported else 400, describe(error))
    except InvalidOtlp as error:
        return _error(request, 400, str(error))
    except exceptions.RequestDataTooBig:
        return _error(request, 413, str(too_large()))
    except OverLimit as error:
        return _error(request, 413, str(error))
    except Exception as error:
        # Exporters retry a 503 but not a 500. A source that was just deleted is created again by the retry.
        if is_outage(error) or isinstance(error, OperationalError | exceptions.ObjectDoesNotExist):
            logger.warning("Could not store OTLP %s for now: %s", signal, error)
            message = f"This could not be stored just now. Send it again in {RETRY_SECONDS} seconds."
            return _error(request, 503, message, **{"Retry-After": str(RETRY_SECONDS)})
        logger.exception("Could not store OTLP %s", signal)
        return _error(request, 500, "This is a fault in autopop. The server's log has the details.")


def _export(request: HttpRequest, signal: Signal | Literal["metrics"]) -> HttpResponse:
    if request.method != "POST":
        return _error(request, 405, "Use POST.", Allow="POST")
    team = _authenticate(request)
    if team is None:
        message = 'Send a valid API key: OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20KEY".'
        return _error(request, 401, message, **{"WWW-Authenticate": "Bearer"})
    if request.content_type not in (JSON, PROTOBUF):
        return _error(request, 415, f"Content-Type must be {PROTOBUF} or {JSON}. gRPC is not served.")
    source_name = request.headers.get("X-Autopop-Source", "")
    if signal == "metrics":
        if source_name:
            report_problem(team, source_name, problems.ONLY_METRICS)
        warning = ExportMetricsServiceResponse()
        warning.partial_success.error_message = NO_METRICS
        return _respond(request, warning)
    decoded = decode(read_body(request), signal, is_json=request.content_type == JSON)
    rejected = ingest_request(team=team, request=decoded, signal=signal, source_name=source_name)
    response, count_field = _RESPONSES[signal]
    if not rejected:
        return _respond(request, response())
    reasons = (f"{count:,} rejected: {why[:500]}" for why, count in rejected.most_common(MAX_REASONS))
    partial = {count_field: rejected.total(), "error_message": " ".join(reasons)}
    return _respond(request, response(partial_success=partial))


def _error(request: HttpRequest, status: int, message: str, **headers: str) -> HttpResponse:
    return _respond(request, Status(message=message), status, **headers)


def _respond(request: HttpRequest, message: Message, status: int = 200, **headers: str) -> HttpResponse:
    if request.content_type == PROTOBUF:
        return HttpResponse(message.SerializeToString(), PROTOBUF, status, headers=headers)
    return HttpResponse(json_format.MessageToJson(message, indent=None), JSON, status, headers=headers)


def unknown_path(request: HttpRequest) -> HttpResponse:
    message = (
        "OTLP is at /v1/traces and /v1/logs. OTEL_EXPORTER_OTLP_ENDPOINT takes the address with no path."
    )
    return _error(request, 404, message)


urlpatterns = [re_path(r"^(?P<signal>traces|logs|metrics)/?\Z", export), re_path("", unknown_path)]
