"""Turns every exception in the API into a JSON error response, all of one shape."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import ninja.errors
import pydantic
from django.core import exceptions
from django.db import IntegrityError
from django.http import Http404, HttpRequest, HttpResponse
from psycopg.errors import ForeignKeyViolation

from autopop import limits
from autopop.errors import (
    CONFLICT,
    RETRY_SECONDS,
    OverLimit,
    Throttled,
    Unavailable,
    is_outage,
    pydantic_message,
)
from autopop.models.base import NAME_TAKEN
from autopop.teams.keys import Revoked
from autopop.text import jsontext

logger = logging.getLogger(__name__)

MAX_PROBLEMS = 20
MAX_TEXT = 1000  # A message may quote its input, which can be of any length.

_CLEARER_MESSAGES = {
    "missing": "This is required. Add it.",
    "extra_forbidden": "There is no such key. Check its spelling against /api/v1/docs.",
    "model_type": "Give a JSON object.",
    "dict_type": "Give a JSON object.",
}


@dataclass
class FieldError:
    field: Annotated[str | None, pydantic.Field(examples=["sessions.0.messages.2.role"])]
    message: str


@dataclass
class ErrorResponse:
    detail: Annotated[str, pydantic.Field(description="The first problem, as one line.")]
    errors: Annotated[list[FieldError], pydantic.Field(description=f"Up to {MAX_PROBLEMS} problems.")]


def too_large() -> OverLimit:
    problem = f"The request is over {limits.MAX_REQUEST_BYTES:,} bytes. Send it in smaller batches."
    return OverLimit(problem, limit="MAX_REQUEST_BYTES")


def error_response(status: int, *problems: tuple[str | None, str], **headers: str) -> HttpResponse:
    shown = [
        FieldError(field and field[:MAX_TEXT], text[:MAX_TEXT]) for field, text in problems[:MAX_PROBLEMS]
    ]
    detail = ": ".join(filter(None, [shown[0].field, shown[0].message]))
    if len(problems) > 1:
        detail += f" ({len(problems):,} problems in all)"
    content = jsontext.encode(ErrorResponse(detail, shown))
    return HttpResponse(content, status=status, content_type="application/json", headers=headers)


def response_for(request: HttpRequest, error: BaseException) -> HttpResponse:
    match error:
        case ninja.errors.AuthenticationError():
            hint = "Send a valid API key, as “Bearer KEY”. `autopop create_key TEAM` makes one."
            return error_response(401, ("Authorization", hint), **{"WWW-Authenticate": "Bearer"})
        case Revoked():
            return error_response(401, ("Authorization", str(error)), **{"WWW-Authenticate": "Bearer"})
        case ninja.errors.HttpError() if error.__cause__:  # ninja wraps what the parser raises.
            return response_for(request, error.__cause__)
        case exceptions.PermissionDenied():
            return error_response(403, (None, str(error)))
        case Http404(args=(field, message)):
            return error_response(404, (field, message))
        case exceptions.ObjectDoesNotExist() | IntegrityError(__cause__=ForeignKeyViolation()):
            return error_response(404, (None, "Something that this request names has just been deleted."))
        case exceptions.RequestDataTooBig():
            return response_for(request, too_large())
        case OverLimit():
            return error_response(413, ("body", str(error)))
        case Throttled():
            return error_response(429, (None, str(error)), **{"Retry-After": str(error.retry_seconds)})
        case Unavailable():
            return error_response(503, (None, str(error)), **{"Retry-After": str(RETRY_SECONDS)})
        case exceptions.ValidationError():
            by_field = error.update_error_dict({})
            is_conflict = any(
                each.code in (NAME_TAKEN, CONFLICT) for found in by_field.values() for each in found
            )
            problems = [
                (None if field == exceptions.NON_FIELD_ERRORS else field, message)
                for field, messages in exceptions.ValidationError(by_field).message_dict.items()
                for message in messages
            ]
            return error_response(409 if is_conflict else 422, *problems)
        case ninja.errors.ValidationError():
            return error_response(422, *((each["field"], each["message"]) for each in error.errors))
    if is_outage(error):
        logger.warning("The database did not answer: %s", error, extra={"request": request})
        hint = f"The database is not available. Send this again in {RETRY_SECONDS} seconds."
        return error_response(503, (None, hint), **{"Retry-After": str(RETRY_SECONDS)})
    logger.error("Could not answer a request", exc_info=error, extra={"request": request})
    return error_response(500, (None, "This is a fault in autopop. The server's log has the details."))


def from_contexts(contexts: Sequence[ninja.errors.ValidationErrorContext]) -> ninja.errors.ValidationError:  # type: ignore[type-arg]
    # A location starts with the name of the endpoint's argument, which says nothing to a client.
    problems = (
        each for context in contexts for each in problems_of(context.pydantic_validation_error, skip=1)
    )
    return ninja.errors.ValidationError([{"field": field, "message": message} for field, message in problems])


def problems_of(error: pydantic.ValidationError, *, skip: int = 0) -> Iterator[tuple[str, str]]:
    """Each problem's dotted field, without its first `skip` parts, and its message."""
    if error.error_count() > 10_000:  # Listing millions of errors would take gigabytes.
        yield "body", f"There are {error.error_count():,} problems. Send a small part to see what they are."
        return
    for each in error.errors(include_url=False, include_input=False):
        field = ".".join(map(str, each["loc"][skip:] or each["loc"])) or "body"
        yield field, _CLEARER_MESSAGES.get(each["type"], pydantic_message(each).removesuffix(".") + ".")
