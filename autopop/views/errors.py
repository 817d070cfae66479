from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.shortcuts import render

from autopop.views import htmx


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    # Django's other causes, such as a refused host, are for the log and not for the reader.
    problem = str(exception) if isinstance(exception, BadRequest) else ""
    return render(request, "400.html", {"problem": problem}, status=400)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    if "HX-Request" in request.headers and not request.user.is_authenticated:
        return htmx.ask_to_sign_in(request)
    get_token(request)  # sets the cookie if it was lost, so that the next try works
    return render(request, "403_csrf.html", status=403)
