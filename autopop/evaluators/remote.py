"""The base class of evaluators that call an outside service, and the errors that such a call can raise."""

from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from pydantic import Field

from autopop.evaluators.base import Check, Lane, Verdict


class HttpReply(NamedTuple):
    status: int
    headers: Mapping[str, str]  # Names are looked up without regard to case.
    body: bytes


# Sends a JSON body to an address, with headers.
Post = Callable[[str, Mapping[str, str], bytes], Awaitable[HttpReply]]


@dataclass
class ProviderConnection:
    """A provider's address and key, and the function that sends requests to it."""

    kind: str
    base_url: str
    api_key: str = field(repr=False)
    post: Post
    # The request options that the provider has been found to reject, for each kind of request.
    quirks: dict[Hashable, frozenset[str]] = field(default_factory=dict)


@dataclass
class CallLog:
    """What was sent and received. It is filled in during the call, so that a failed call is logged too."""

    prompt: str = ""
    reply: str = ""
    input_tokens: int = 0
    output_tokens: int = 0


class ProviderError(Exception):
    """A call failed, and the provider seems to be at fault. `retry_after` is the wait that it asked for."""

    def __init__(self, message: str, *, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class TransientError(ProviderError):
    """No connection, no answer in time, or a server error. The same call may work later."""


class RateLimited(TransientError):
    """The provider answered 429. That never becomes the row's error, however often it happens."""


class SetupError(ProviderError):
    """No call will work until a person acts: a wrong key, no credit, or an address that is not allowed."""


class RemoteCheck(Check):
    lane = Lane.REMOTE
    provider_kinds: ClassVar[tuple[str, ...]]

    provider: str = Field(min_length=1)

    async def ask(self, values: Mapping[str, Any], connection: ProviderConnection, log: CallLog) -> Verdict:
        """Make one attempt, without retries. Raises CannotScore or ProviderError."""
        raise NotImplementedError
