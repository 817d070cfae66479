"""The OTLP/HTTP endpoints under /v1/. Each response is protobuf or JSON, whichever its request was.

The gRPC server shares `authenticate`, `store`, `explain` and `retry_seconds`.
"""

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

from autopop.api.base import read_body
from autopop.api.errors import too_large
from autopop.errors import RETRY_SECONDS, OverLimit, Throttled, Unavailable, describe, is_outage
from autopop.models import ApiKey, KeyScope
from autopop.server import admission
from autopop.teams import audit, keys
from autopop.traffic.otlp import problems
from autopop.traffic.otlp.decode_request import InvalidOtlp, Signal, decode
from autopop.traffic.otlp.ingest_spans import ingest_request, report_problem

logger = logging.getLogger(__name__)

JSON, PROTOBUF = "application/json", "application/x-protobuf"
MAX_REASONS = 10
AnySignal = Signal | Literal["metrics"]
# For each signal, the class of its response and the field that counts what was rejected.
_RESPONSES: dict[str, tuple[Any, str]] = {
    "traces": (ExportTraceServiceResponse, "rejected_spans"),
    "logs": (ExportLogsServiceResponse, "rejected_log_records"),
}
NO_METRICS = "autopop keeps no metrics, so these were discarded. OTEL_METRICS_EXPORTER=none stops them."
GRPC_HINT = "For gRPC, start autopop with --grpc-port and send to that port."


class NoValidKey(Exception):
    pass


def middleware(
    respond: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    """Serves OTLP requests directly. They are many and small, and need none of the pages' middleware."""

    def answer(request: HttpRequest) -> HttpResponseBase:
        if not request.path_info.startswith("/v1/"):
            return respond(request)
        view, _, arguments = resolve(request.path_info.removeprefix("/v1"), urlconf=__name__)
        response: HttpResponse = view(request, **arguments)
        response["Content-Length"] = len(response.content)
        return response

    return answer


def export(request: HttpRequest, signal: AnySignal) -> HttpResponse:
    if request.method != "POST":
        return _error(request, 405, "Use POST.", Allow="POST")
    try:
        key = authenticate(request.META.get("HTTP_AUTHORIZATION", ""))
        if request.content_type not in (JSON, PROTOBUF):
            return _error(request, 415, f"Content-Type must be {PROTOBUF} or {JSON}. {GRPC_HINT}")
        body = b"" if signal == "metrics" else read_body(request)
        source_name = request.META.get("HTTP_X_AUTOPOP_SOURCE", "")
        return _respond(request, store(key, signal, body, source_name, is_json=request.content_type == JSON))
    except Exception as error:
        status, message = explain(error, signal)
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        if seconds := retry_seconds(error, status):
            headers["Retry-After"] = str(seconds)
        return _error(request, status, message, **headers)


def authenticate(authorization: str) -> ApiKey:
    scheme, _, secret = authorization.partition(" ")
    if scheme.lower() == "bearer" and (key := keys.authorize(secret, needs=KeyScope.INGEST)):
        return key
    raise NoValidKey('Send a valid API key: OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20KEY".')


def store(key: ApiKey, signal: AnySignal, body: bytes, source_name: str, *, is_json: bool = False) -> Message:
    """Stores what the body holds, and returns the response, which tells of anything that was rejected."""
    with audit.acting_as(key):
        if signal == "metrics":
            if source_name:
                report_problem(key.team, source_name, problems.ONLY_METRICS)
            warning = ExportMetricsServiceResponse()
            warning.partial_success.error_message = NO_METRICS
            return warning
        admission.count_ingest(key.team_id, len(body))
        decoded = decode(body, signal, is_json=is_json)
        rejected = ingest_request(team=key.team, request=decoded, signal=signal, source_name=source_name)
    response_class, count_field = _RESPONSES[signal]
    reasons = (f"{count:,} rejected: {why[:500]}" for why, count in rejected.most_common(MAX_REASONS))
    partial = {count_field: rejected.total(), "error_message": " ".join(reasons)}
    response: Message = response_class(partial_success=partial if rejected else None)
    return response


def explain(error: Exception, signal: AnySignal) -> tuple[int, str]:
    """Returns the HTTP status and the message for a request that failed. It logs the server's own faults."""
    match error:
        case NoValidKey() | keys.Revoked():
            return 401, str(error)
        case exceptions.PermissionDenied():
            return 403, str(error)
        case exceptions.ValidationError():
            return 415 if "Content-Encoding" in error.update_error_dict({}) else 400, describe(error)
        case InvalidOtlp():
            return 400, str(error)
        case exceptions.RequestDataTooBig():
            return 413, str(too_large())
        case OverLimit():
            return 413, str(error)
        case Throttled():
            return 429, str(error)
        case Unavailable():
            return 503, str(error)
    # Exporters retry a 503 but not a 500. A source that was just deleted is created again by the retry.
    if is_outage(error) or isinstance(error, OperationalError | exceptions.ObjectDoesNotExist):
        logger.warning("Could not store OTLP %s for now: %s", signal, error)
        return 503, f"This could not be stored just now. Send it again in {RETRY_SECONDS} seconds."
    logger.error("Could not store OTLP %s", signal, exc_info=error)
    return 500, "This is a fault in autopop. The server's log has the details."


def retry_seconds(error: Exception, status: int) -> int | None:
    """How long an exporter should wait before it sends the request again, if it should."""
    return error.retry_seconds if isinstance(error, Throttled) else RETRY_SECONDS if status == 503 else None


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
