"""Turns every refusal into JSON of one shape."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import ninja.errors
import pydantic
from django.core import exceptions
from django.db import IntegrityError
from django.http import Http404, HttpRequest, HttpResponse
from psycopg.errors import ForeignKeyViolation

from autopop.api.parsing import too_large
from autopop.errors import OverLimit, is_outage
from autopop.models.base import NAME_TAKEN
from autopop.teams.keys import Revoked
from autopop.text import jsontext

logger = logging.getLogger(__name__)

MAX_PROBLEMS = 20
MAX_TEXT = 1000  # a message may quote its input
RETRY_SECONDS = 5

_CURES = {
    "missing": "This is required. Add it.",
    "extra_forbidden": "There is no such key. Check its spelling against /api/v1/docs.",
    "model_type": "Give a JSON object.",
    "dict_type": "Give a JSON object.",
}


@dataclass
class Problem:
    field: Annotated[str | None, pydantic.Field(examples=["sessions.0.messages.2.role"])]
    message: str


@dataclass
class Refusal:
    detail: Annotated[str, pydantic.Field(description="The first problem, as one line.")]
    errors: Annotated[list[Problem], pydantic.Field(description=f"Up to {MAX_PROBLEMS} problems.")]


def refuse(status: int, *problems: tuple[str | None, str], **headers: str) -> HttpResponse:
    shown = [Problem(field and field[:MAX_TEXT], text[:MAX_TEXT]) for field, text in problems[:MAX_PROBLEMS]]
    detail = ": ".join(filter(None, [shown[0].field, shown[0].message]))
    if len(problems) > 1:
        detail += f" ({len(problems):,} problems in all)"
    content = jsontext.encode(Refusal(detail, shown))
    return HttpResponse(content, status=status, content_type="application/json", headers=headers)


def answer(request: HttpRequest, error: BaseException) -> HttpResponse:
    match error:
        case ninja.errors.AuthenticationError():
            cure = "Send a valid API key, as “Bearer KEY”. `autopop create_key TEAM` makes one."
            return refuse(401, ("Authorization", cure), **{"WWW-Authenticate": "Bearer"})
        case Revoked():
            return refuse(401, ("Authorization", str(error)), **{"WWW-Authenticate": "Bearer"})
        case ninja.errors.HttpError() if error.__cause__:  # ninja wraps whatever the parser raises
            return answer(request, error.__cause__)
        case exceptions.PermissionDenied():
            return refuse(403, (None, str(error)))
        case Http404(args=(field, message)):
            return refuse(404, (field, message))
        case exceptions.ObjectDoesNotExist() | IntegrityError(__cause__=ForeignKeyViolation()):
            return refuse(404, (None, "Something that this request names has just been deleted."))
        case exceptions.RequestDataTooBig():
            return answer(request, too_large())
        case OverLimit():
            return refuse(413, ("body", str(error)))
        case exceptions.ValidationError():
            by_field = error.update_error_dict({})
            is_conflict = any(each.code == NAME_TAKEN for found in by_field.values() for each in found)
            problems = [
                (None if field == exceptions.NON_FIELD_ERRORS else field, message)
                for field, messages in exceptions.ValidationError(by_field).message_dict.items()
                for message in messages
            ]
            return refuse(409 if is_conflict else 422, *problems)
        case ninja.errors.ValidationError():
            return refuse(422, *((each["field"], each["message"]) for each in error.errors))
    if is_outage(error):
        logger.warning("The database did not answer: %s", error, extra={"request": request})
        cure = f"The database is not available. Send this again in {RETRY_SECONDS} seconds."
        return refuse(503, (None, cure), **{"Retry-After": str(RETRY_SECONDS)})
    logger.error("Could not answer a request", exc_info=error, extra={"request": request})
    return refuse(500, (None, "This is a fault in autopop. The server's log has the details."))


def from_contexts(contexts: Sequence[ninja.errors.ValidationErrorContext]) -> ninja.errors.ValidationError:  # type: ignore[type-arg]
    problems = []
    for context in contexts:
        error = context.pydantic_validation_error
        if error.error_count() > 10_000:  # merely listing millions would take gigabytes
            cure = f"There are {error.error_count():,} problems. Send a small part to see what they are."
            problems.append({"field": "body", "message": cure})
            continue
        for each in error.errors(include_url=False, include_input=False, include_context=False):
            # A place starts with the name of the endpoint's argument, which says nothing to a client.
            field = ".".join(map(str, each["loc"][1:] or each["loc"]))
            message = each["msg"].removeprefix("Value error, ").removesuffix(".") + "."
            problems.append({"field": field, "message": _CURES.get(each["type"], message)})
    return ninja.errors.ValidationError(problems)
