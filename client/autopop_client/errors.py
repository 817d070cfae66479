"""The exceptions that the client raises."""

from collections.abc import Sequence
from typing import Any


class AutopopError(Exception):
    """The base of the client's exceptions. Its message says what to do."""


class Unreachable(AutopopError):
    """No answer came from autopop, even after retries."""


class ApiError(AutopopError):
    """autopop answered with an error status. Each of `problems` is a field, or None, and a message."""

    def __init__(
        self, message: str, status: int = 0, problems: Sequence[tuple[str | None, str]] = ()
    ) -> None:
        super().__init__(message)
        self.status = status
        self.problems = list(problems)


class Stalled(AutopopError):
    """A run has stopped being scored, because it has no worker or is waiting for a provider or a budget."""


def is_explained(excinfo: Any) -> bool:
    """As a module's `__tracebackhide__`, this makes pytest show the message without the client's code."""
    return isinstance(getattr(excinfo, "value", None), AutopopError)
