import os
import re
from collections.abc import Iterable
from typing import Any

from django.core.wsgi import get_wsgi_application

from autopop.server import keys

keys.require()
os.environ["DJANGO_SETTINGS_MODULE"] = "autopop.settings"
_django = get_wsgi_application()


def application(environ: Any, start_response: Any) -> Iterable[bytes]:
    # Everything is UTF-8. Django would use any codec that this header names, and crash on a bad one.
    environ["CONTENT_TYPE"] = re.sub(r"(?i);(?!\s*boundary=)[^;]*", "", environ.get("CONTENT_TYPE", ""))
    return _django(environ, start_response)
