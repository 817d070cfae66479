"""What evaluators that call another service have in common."""

from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from pydantic import Field

from autopop.evaluators.base import Check, Lane, Verdict


class HttpReply(NamedTuple):
    status: int
    headers: Mapping[str, str]  # whose names are found in any case
    body: bytes


# Sends a JSON body to an address, with headers.
Post = Callable[[str, Mapping[str, str], bytes], Awaitable[HttpReply]]
# The request options that a provider has been found to reject, for each kind of request.
Quirks = dict[Hashable, frozenset[str]]


@dataclass
class ProviderConnection:
    """A provider, and the means to reach it."""

    kind: str
    base_url: str
    api_key: str = field(repr=False)
    post: Post
    quirks: Quirks = field(default_factory=dict)


@dataclass
class CallLog:
    """The record of a call, filled in as it goes so that a failed one is kept too."""

    prompt: str = ""
    reply: str = ""
    input_tokens: int = 0
    output_tokens: int = 0


class TransientError(Exception):
    """No connection, no answer in time, or a server error. The same call may work later."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RateLimited(TransientError):
    """It is never the row's fault, however often it happens."""


class SetupError(Exception):
    """No call will work until a person acts: a wrong key, no credit, or an address that is not allowed."""


class RemoteCheck(Check):
    lane = Lane.REMOTE
    provider_kinds: ClassVar[tuple[str, ...]]

    provider: str = Field(min_length=1)

    async def ask(
        self, values: Mapping[str, Any], connection: ProviderConnection, exchange: CallLog
    ) -> Verdict:
        """One attempt. It raises CannotScore, PassingFault or Refused, and leaves retries to its caller."""
        raise NotImplementedError
