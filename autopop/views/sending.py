"""The server's half of static/sending.js, which sends forms without leaving the page."""

from collections.abc import Callable

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.http import url_has_allowed_host_and_scheme

FORM_HEADER = "X-Autopop-Form"


def is_from_script(request: HttpRequest) -> bool:
    return FORM_HEADER in request.headers or "HX-Request" in request.headers


def ask_to_sign_in(request: HttpRequest) -> HttpResponse:
    if is_from_script(request):
        return HttpResponse(status=401)  # the page stays, with what was typed in it
    # A button's address may take only POST, so its page is the place to come back to.
    page = request.headers.get("Referer", "") if request.method == "POST" else ""
    is_ours = url_has_allowed_host_and_scheme(page, allowed_hosts=request.get_host())
    return redirect_to_login(page if is_ours else request.get_full_path())


def middleware(
    respond: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    def with_readable_redirects(request: HttpRequest) -> HttpResponseBase:
        response = respond(request)
        if FORM_HEADER in request.headers and response.status_code in (302, 303):
            response.status_code = 204  # a script cannot read a redirect's Location
        return response

    return with_readable_redirects
