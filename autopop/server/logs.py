"""Log lines that hold types, places and ids, and never a secret or a user's text.

An exception's message can quote a conversation, and an address can hold a token. So neither is written.
A library's message may contain either, so it is replaced by the place in the code that logged it.
"""

import json
import logging
import sys
import threading
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime
from http import HTTPMethod
from typing import Any

logger = logging.getLogger(__name__)

# These loggers, in these modules, write only about their own processes. uvicorn has a logger of its own.
SAFE_LIBRARY_MODULES = {("django-q", "cluster"), ("gunicorn.error", "glogging")}


class Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": _message(record),
        }
        details = {"pid": record.process, **_request(record)}
        errors = [_describe(error) for error in _chain(record.exc_info[1] if record.exc_info else None)]
        if self.as_json:
            return json.dumps(line | details | ({"errors": errors} if errors else {}))
        lines = [" ".join(["{time} {level} {logger}: {message}".format_map(line), *_pairs(details)])]
        for error in errors:
            stack = error.pop("stack")
            lines += ["  " + " ".join(_pairs(error)), *(f"    {place}" for place in stack)]
        return "\n".join(lines)


class DisallowedHostFilter(logging.Filter):
    """Replaces Django's traceback, which names a setting that autopop's users cannot edit."""

    def filter(self, record: logging.LogRecord) -> bool:
        request = getattr(record, "request", None)
        record.msg = "Refused a request for the host %r. To allow it, set AUTOPOP_BASE_URL to that address."
        record.args = (request.headers.get("Host") if request else None,)
        record.exc_info = None
        return True


def log_uncaught() -> None:
    """Sends crashes and warnings to the log, because Python's own reports would print their messages."""
    sys.excepthook = lambda _, error, __: logger.critical("A process crashed", exc_info=error)
    threading.excepthook = lambda crash: logger.error("A thread crashed", exc_info=crash.exc_value)
    logging.captureWarnings(True)


def _message(record: logging.LogRecord) -> str:
    is_ours = record.name.partition(".")[0] == "autopop" or record.name == "django.security.DisallowedHost"
    if not is_ours and (record.name, record.module) not in SAFE_LIBRARY_MODULES:
        if hasattr(record, "status_code"):
            return "A request failed"
        return f"See {record.pathname}:{record.lineno} in {record.funcName}"
    args = tuple(type(arg).__name__ if isinstance(arg, BaseException) else arg for arg in record.args or ())
    return str(record.msg) % args if args else str(record.msg)


def _request(record: logging.LogRecord) -> dict[str, Any]:
    """Describes a request by its URL pattern, because the URL itself can hold a token."""
    request = getattr(record, "request", None)
    method = getattr(request, "method", "")
    found = {
        "method": method if method in HTTPMethod.__members__ else None,
        "route": getattr(getattr(request, "resolver_match", None), "route", None),
        "team_id": getattr(getattr(request, "team", None) or getattr(request, "auth", None), "pk", None),
        "status": getattr(record, "status_code", None),
    }
    return {name: value for name, value in found.items() if value is not None}


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _describe(error: BaseException) -> dict[str, Any]:
    diagnosis = getattr(error, "diag", None)  # psycopg's errors have this.
    codes = {name: getattr(diagnosis, name, None) for name in ("sqlstate", "table_name", "constraint_name")}
    codes["errno"] = error.errno if isinstance(error, OSError) and isinstance(error.errno, int) else None
    frames = traceback.walk_tb(error.__traceback__)
    return {
        "type": f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins."),
        **{name: code for name, code in codes.items() if code},
        "stack": [f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in frames],
    }


def _pairs(fields: dict[str, Any]) -> list[str]:
    return [f"{name}={value}" for name, value in fields.items()]
