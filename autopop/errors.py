"""Refusals. Pages show a ValidationError beside its field, and the API answers it with 422 or 409."""

import pydantic
from django.core.exceptions import ValidationError
from django.db import InterfaceError, OperationalError


class OverLimit(Exception):
    """Input past one of the limits. The API answers 413."""

    def __init__(self, problem: str, *, limit: str) -> None:
        super().__init__(f"{problem} The limit is the setting AUTOPOP_{limit}.")
        self.limit = limit


class TooSlow(ValidationError):
    def __init__(self, seconds: float) -> None:
        cure = "Make it simpler, or give it less to search."
        super().__init__({"filter": f"The filter was cut off after {seconds:g} seconds. {cure}"})


def describe(error: Exception) -> str:
    """A failure in words for the people whose work it stopped."""
    if isinstance(error, ValidationError):
        return " ".join(error.messages)
    return str(error) if isinstance(error, OverLimit) else f"{type(error).__name__}: {error}"[:1000]


def is_outage(error: BaseException) -> bool:
    """Whether it is a passing fault of our own database, and so nobody's failure."""
    # Asking for too much (54) and taking too long (57014) would only happen again.
    state = getattr(error.__cause__, "sqlstate", None) or ""
    is_lost = isinstance(error, OperationalError | InterfaceError) or state == "25P03"
    return is_lost and not state.startswith(("54", "57014"))


def from_pydantic(error: pydantic.ValidationError, *, prefix: str) -> ValidationError:
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        field = ".".join([prefix, *map(str, problem["loc"])])
        problems.setdefault(field, []).append(problem["msg"].removeprefix("Value error, "))
    return ValidationError(problems)
