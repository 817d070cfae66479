"""The REST API, which is mounted at /api/."""

from collections.abc import Callable
from functools import cache, wraps
from threading import Lock
from typing import Any

import ninja
from django.core.exceptions import TooManyFieldsSent
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, QueryDict
from django.urls import URLPattern, path, re_path
from django.views.decorators.csrf import csrf_exempt
from ninja.openapi.schema import OpenAPISchema, get_schema

from autopop.api import (
    agreement,
    alerts,
    analysis,
    audit,
    backfills,
    channels,
    columns,
    configs,
    datasets,
    erasure,
    errors,
    evaluators,
    explanations,
    exports,
    imports,
    overview,
    previews,
    providers,
    reviews,
    rows,
    rules,
    runs,
    score_alerts,
    sessions,
    sources,
)
from autopop.api.parsing import Parser

_schema = cache(get_schema)  # It is slow to build, and anyone may ask for it.
_building_schema = Lock()  # Two threads must not finish the same deferred model.


class Api(ninja.NinjaAPI):
    def get_openapi_schema(self, *, path_prefix: str | None = None, path_params: Any = None) -> OpenAPISchema:
        with _building_schema:
            return _schema(self, self.get_root_path({}) if path_prefix is None else path_prefix)

    def on_exception(self, request: HttpRequest, exc: Any) -> HttpResponse:
        return errors.answer(request, exc)

    def validation_error_from_error_contexts(self, error_contexts: Any) -> ninja.errors.ValidationError:
        return errors.from_contexts(error_contexts)


api = Api(
    title="autopop",
    version="1",
    description="Send `Authorization: Bearer KEY`. The key decides the team. Things are addressed by name.",
    urls_namespace="api",
    parser=Parser(),
    # A validator would call another host, and deep links put a link inside each button.
    docs=ninja.Swagger(settings={"validatorUrl": None, "deepLinking": False}),
)
# Previews go before rules, whose paths would take "+preview" for a name.
PARTS = (
    sources,
    sessions,
    datasets,
    columns,
    rows,
    previews,
    rules,
    explanations,
    backfills,
    imports,
    providers,
    evaluators,
    configs,
    runs,
    analysis,
    reviews,
    agreement,
    exports,
    erasure,
    alerts,
    audit,
    channels,
    score_alerts,
    overview,
)
for router in (*(part.router for part in PARTS), backfills.of_rules, erasure.of_rows, imports.of_datasets):
    api.add_router("", router)


@csrf_exempt
def unknown_path(request: HttpRequest) -> HttpResponse:
    cure = "There is no such path. Paths have no trailing slash, and /api/v1/docs lists them."
    return errors.refuse(404, ("path", cure))


def _guarded(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            # Always as UTF-8, where Django would use any codec that Content-Type names.
            request.GET = QueryDict(request.META.get("QUERY_STRING", "").encode("iso-8859-1"))
        except TooManyFieldsSent:
            return errors.refuse(422, ("query", "There are too many parameters. Send fewer."))
        response = view(request, **arguments)
        if isinstance(response, HttpResponseNotAllowed):
            allowed = ", ".join(sorted(response["Allow"].split(", ")))
            return errors.refuse(405, ("method", f"Use one of: {allowed}."), Allow=allowed)
        return response

    return guarded


patterns, app, namespace = api.urls
for pattern in patterns:
    assert isinstance(pattern, URLPattern)
    pattern.callback = unknown_path if pattern.name == "api-root" else _guarded(pattern.callback)

urlpatterns = [path("v1/", (patterns, app, namespace)), re_path("", unknown_path)]
