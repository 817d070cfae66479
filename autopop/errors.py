"""Refusals. Pages show a ValidationError beside its field, and the API answers it with 422 or 409."""

import pydantic
from django.core.exceptions import ValidationError
from django.db import InterfaceError, OperationalError


class OverLimit(Exception):
    """Input past one of the limits. The API answers 413."""

    def __init__(self, problem: str, *, limit: str) -> None:
        super().__init__(f"{problem} The limit is the setting AUTOPOP_{limit}.")


# Faults of our own database. They pass, and are nobody's failure.
DATABASE_OUTAGE = (OperationalError, InterfaceError)


def from_pydantic(error: pydantic.ValidationError, *, prefix: str) -> ValidationError:
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        field = ".".join([prefix, *map(str, problem["loc"])])
        problems.setdefault(field, []).append(problem["msg"].removeprefix("Value error, "))
    return ValidationError(problems)
