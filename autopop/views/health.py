from django import db
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from autopop.server import database


@require_safe
@never_cache
def healthz(request: HttpRequest) -> HttpResponse:
    try:
        problem = None if database.is_migrated() else "The database is not migrated. Run `autopop migrate`."
    except db.Error:
        problem = "The database cannot be reached."
    return HttpResponse(f"{problem or 'ok'}\n", status=503 if problem else 200, content_type="text/plain")
