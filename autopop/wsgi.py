"""Django's WSGI application. `server/asgi.py` serves it."""

import os
import re
from wsgiref.types import StartResponse, WSGIEnvironment

from django.core.wsgi import get_wsgi_application
from django.http import HttpResponseBase

from autopop.server import keys

keys.require()
os.environ["DJANGO_SETTINGS_MODULE"] = "autopop.settings"
_django = get_wsgi_application()


def application(environ: WSGIEnvironment, start_response: StartResponse) -> HttpResponseBase:
    # autopop reads only UTF-8. Django would use any charset that this header names, so it is removed.
    environ["CONTENT_TYPE"] = re.sub(r"(?i);(?!\s*boundary=)[^;]*", "", environ.get("CONTENT_TYPE", ""))
    return _django(environ, start_response)
