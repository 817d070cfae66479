"""The server's side of htmx. The browser's side is `static/forms.js`.

htmx makes two kinds of request. A boosted one submits a form, and any other refreshes a part of the page.
"""

from collections.abc import Callable
from urllib.parse import urldefrag

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRedirect, push_url
from django_htmx.middleware import HtmxDetails


def is_partial(request: HttpRequest) -> bool:
    """Whether the request only refreshes a part of the page, such as a preview. It must save nothing."""
    htmx = HtmxDetails(request)
    return bool(htmx) and not htmx.boosted


def ask_to_sign_in(request: HttpRequest) -> HttpResponse:
    if HtmxDetails(request):
        return HttpResponse(status=401)  # The page stays, with what was typed in it.
    # A button's URL may take only POST, so the page with the button is the place to come back to.
    page = request.headers.get("Referer", "") if request.method == "POST" else ""
    is_ours = url_has_allowed_host_and_scheme(page, allowed_hosts=request.get_host())
    return redirect_to_login(page if is_ours else request.get_full_path())


def boost_middleware(
    get_response: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    """Lets views answer a boosted form as they would a plain one.

    A redirect becomes a full page load, so that the next page gets its own scripts and style sheets.
    """

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response, htmx = get_response(request), HtmxDetails(request)
        if not htmx.boosted:
            return response
        current_page = urldefrag(htmx.current_url_abs_path or "").url
        if isinstance(response, HttpResponseRedirect):
            redirect = HttpResponseClientRedirect(response.url)
            redirect.cookies = response.cookies
            if response.url.startswith(f"{current_page}#"):
                redirect["HX-Refresh"] = "true"  # The browser would otherwise only scroll to the fragment.
            return redirect
        # A form that comes back with errors adds no step to the browser's history.
        return push_url(response, False) if request.get_full_path() == current_page else response

    return middleware
