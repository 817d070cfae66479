"""The REST API, which is mounted at /api/."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import ninja
from django.core.exceptions import TooManyFieldsSent
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, QueryDict
from django.urls import URLPattern, path, re_path
from django.views.decorators.csrf import csrf_exempt
from ninja.openapi.schema import REF_TEMPLATE, OpenAPISchema, get_schema
from ninja.schema import NinjaGenerateJsonSchema
from pydantic import TypeAdapter

from autopop.api import errors
from autopop.api.base import RESPONSES, Parser


@cache  # It is slow to build, and anyone may ask for it.
def _openapi_document(api: ninja.NinjaAPI, path_prefix: str) -> OpenAPISchema:
    """ninja's document, completed with the schemas of the responses, which ninja is not told about."""
    document = get_schema(api, path_prefix)
    schemas = {schema for by_status in RESPONSES.values() for schema in by_status.values() if schema}
    references, definitions = TypeAdapter.json_schemas(
        [(schema, "serialization", TypeAdapter(schema)) for schema in schemas],
        ref_template=REF_TEMPLATE,
        schema_generator=NinjaGenerateJsonSchema,
    )
    document["components"]["schemas"] |= definitions["$defs"]
    for operation in (each for methods in document["paths"].values() for each in methods.values()):
        for status, schema in RESPONSES[operation["operationId"]].items():
            if schema:
                content = {"application/json": {"schema": references[schema, "serialization"]}}
                operation["responses"][status].setdefault("content", {}).update(content)
    return document


class Api(ninja.NinjaAPI):
    def get_openapi_schema(self, *, path_prefix: str | None = None, path_params: Any = None) -> OpenAPISchema:
        return _openapi_document(self, self.get_root_path({}) if path_prefix is None else path_prefix)

    def on_exception(self, request: HttpRequest, exc: Any) -> HttpResponse:
        return errors.response_for(request, exc)

    def validation_error_from_error_contexts(self, error_contexts: Any) -> ninja.errors.ValidationError:
        return errors.from_contexts(error_contexts)


api = Api(
    title="autopop",
    version="1",
    description="Send `Authorization: Bearer KEY`. The key decides the team. Paths hold names or ids.",
    urls_namespace="api",
    parser=Parser(),
    # Swagger's validator would call another host, and deep links put a link inside each button.
    docs=ninja.Swagger(settings={"validatorUrl": None, "deepLinking": False}),
)
# The API reference lists its sections in this order.
ROUTERS = [
    "sources.router",
    "sessions.router",
    "datasets.router",
    "rows.router",
    "snapshots.router",
    "rules.router",
    "backfills.router",
    "backfills.rules_router",
    "files.router",
    "files.datasets_router",
    "providers.router",
    "evaluators.router",
    "configs.router",
    "runs.router",
    "experiments.router",
    "analysis.router",
    "coverage.router",
    "gate.router",
    "labels.router",
    "reviews.router",
    "drafts.router",
    "notes.router",
    "notes.rows_router",
    "files.exports_router",
    "erasure.router",
    "erasure.rows_router",
    "alerts.router",
    "team.audit_router",
    "alerts.channels_router",
    "alerts.monitors_router",
    "definitions.router",
    "team.router",
]
for router in ROUTERS:
    api.add_router("", f"autopop.api.{router}")


@csrf_exempt
def unknown_path(request: HttpRequest) -> HttpResponse:
    hint = "There is no such path. Paths have no trailing slash, and /api/v1/docs lists them."
    return errors.error_response(404, ("path", hint))


def _with_json_errors(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Gives the usual JSON error for a bad query string or method, both of which ninja leaves to Django."""

    @wraps(view)
    def wrapper(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            # This reads the query as UTF-8. Django would use whatever charset the Content-Type names.
            request.GET = QueryDict(request.META.get("QUERY_STRING", "").encode("iso-8859-1"))
        except TooManyFieldsSent:
            return errors.error_response(422, ("query", "There are too many parameters. Send fewer."))
        response = view(request, **arguments)
        if isinstance(response, HttpResponseNotAllowed):
            allowed = ", ".join(sorted(response["Allow"].split(", ")))
            return errors.error_response(405, ("method", f"Use one of: {allowed}."), Allow=allowed)
        return response

    return wrapper


patterns, app, namespace = api.urls
for pattern in patterns:
    assert isinstance(pattern, URLPattern)
    pattern.callback = unknown_path if pattern.name == "api-root" else _with_json_errors(pattern.callback)

urlpatterns = [path("v1/", (patterns, app, namespace)), re_path("", unknown_path)]
