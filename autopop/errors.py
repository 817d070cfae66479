"""Errors that all layers share.

Bad input raises Django's ValidationError. Pages show it beside its field, and the API answers 422 or 409.
"""

from collections.abc import Mapping
from typing import Any

import pydantic
from django.core.exceptions import ValidationError
from django.core.management import CommandError
from django.db import InterfaceError, OperationalError

# The code of a ValidationError that the API answers with 409: the input is sound, but comes too late.
CONFLICT = "conflict"
RETRY_SECONDS = 5


class OverLimit(Exception):
    """Input past one of the limits. The API answers 413."""

    def __init__(self, problem: str, *, limit: str) -> None:
        super().__init__(f"{problem} The limit is the setting AUTOPOP_{limit}.")
        self.limit = limit


class Unavailable(Exception):
    """The server is busy, or what a request needs from a worker is not ready. The API answers 503."""


class Throttled(Exception):
    """A team is past its share of the server for now. The API answers 429."""

    def __init__(self, problem: str, *, retry_seconds: int = RETRY_SECONDS) -> None:
        super().__init__(problem)
        self.retry_seconds = retry_seconds


class TooSlow(ValidationError):
    def __init__(self, seconds: float) -> None:
        hint = "Make it simpler, or give it less to search."
        super().__init__({"filter": f"The filter was cut off after {seconds:g} seconds. {hint}"})


def describe(error: Exception) -> str:
    """Returns a message about the error that can be shown to users."""
    if isinstance(error, ValidationError):
        return " ".join(error.messages)
    return str(error) if isinstance(error, OverLimit) else f"{type(error).__name__}: {error}"[:1000]


def is_outage(error: BaseException) -> bool:
    """Whether it is a transient error of our own database, which the same work may not meet again."""
    # 25P03 is a connection closed for idling in a transaction. Exceeding a limit of PostgreSQL (class 54)
    # and a statement timeout (57014) are not transient.
    state = getattr(error.__cause__, "sqlstate", None) or ""
    is_lost = isinstance(error, OperationalError | InterfaceError) or state == "25P03"
    return is_lost and not state.startswith(("54", "57014"))


def pydantic_message(problem: Mapping[str, Any]) -> str:
    """Returns a validator's own message where there is one, without the prefix that pydantic adds."""
    return str(problem.get("ctx", {}).get("error") if problem["type"] == "value_error" else problem["msg"])


def from_pydantic(error: pydantic.ValidationError, *, prefix: str) -> ValidationError:
    """Converts the error to Django's, with dotted field names such as `settings.choices.0`."""
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        field = ".".join([prefix, *map(str, problem["loc"])])
        problems.setdefault(field, []).append(pydantic_message(problem))
    return ValidationError(problems)


class LaunchError(CommandError):
    """autopop cannot start. The message says why and what to do, and is shown without a traceback."""
