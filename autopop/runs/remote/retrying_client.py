"""Asks a service about rows, with retries, and tells a bad row from a provider that is down."""

import asyncio
import math
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from autopop import limits
from autopop.db.bulk import Record
from autopop.evaluators.base import CannotScore, Verdict
from autopop.evaluators.remote import (
    CallLog,
    Post,
    ProviderConnection,
    RateLimited,
    RemoteCheck,
    SetupError,
    TransientError,
)
from autopop.models import Provider, ProviderKind
from autopop.runs import scoring
from autopop.runs.remote import scripts
from autopop.teams import secrets
from autopop.text import jsontext

ATTEMPTS = 4
FIRST_PAUSE_SECONDS = 0.5
RETRYING_SECONDS = 45
# For anything longer the job lets go, and the page says that it waits.
LONGEST_PAUSE_SECONDS = 5


class ProviderUnavailable(Exception):
    """The provider, and not the row, is at fault, so the row stays to be scored later."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(jsontext.storable(str(cause)[:1000]))
        self.retry_after: float = getattr(cause, "retry_after", None) or 0


class LeaseExpired(Exception):
    """This worker was held up past its lease, so another may be paying for the same question."""


@dataclass
class CallResult:
    outcome: Record
    call: Record  # the fields of a Call that tell what was said


class RetryingClient:
    probes_with_rows = True

    def __init__(self, check: RemoteCheck, provider: Provider, connection: ProviderConnection) -> None:
        self.check = check
        self.provider = provider
        self.connection = connection
        self.trouble: ProviderUnavailable | None = None  # once set, nothing more is asked
        self.spent: list[Record] = []  # each request that may be billed, until the caller takes it
        self.leased_until = math.inf
        self._not_before = 0.0
        self._probe: Mapping[str, Any] = {
            name: "ok" for name, each in check.inputs.items() if each.is_required
        }

    @property
    def has_lapsed(self) -> bool:
        return time.monotonic() > self.leased_until

    @property
    def has_stopped(self) -> bool:
        return bool(self.trouble) or self.has_lapsed

    def renew(self, until: float) -> None:
        """A lapse is final, because others may have taken over the questions in the meantime."""
        if not self.has_lapsed:
            self.leased_until = until

    async def ask(self, values: Mapping[str, Any]) -> CallResult:
        try:
            return await self._ask(values)
        except (TransientError, SetupError) as fault:
            trouble = ProviderUnavailable(fault)
            if self.trouble is None or trouble.retry_after > self.trouble.retry_after:
                self.trouble = trouble
            raise trouble from None

    async def attempt(
        self, values: Mapping[str, Any], *, number: int = 1, exchange: CallLog | None = None
    ) -> CallResult:
        """One call. It raises PassingFault or Refused, and anything else is the row's error."""
        while (seconds := self._not_before - time.monotonic()) > 0:
            await asyncio.sleep(seconds)
        if self.trouble:
            raise self.trouble
        if self.has_lapsed:
            raise LeaseExpired
        exchange, started = exchange or CallLog(), time.monotonic()
        try:
            outcome = self._outcome(await self.check.ask(values, self.connection, exchange))
        except TransientError as fault:
            if fault.retry_after and fault.retry_after <= LONGEST_PAUSE_SECONDS:
                self._not_before = max(self._not_before, time.monotonic() + fault.retry_after)
            if time.monotonic() - started >= limits.CALL_SECONDS:  # the provider may bill it all the same
                self.spent.append(self._call(exchange, attempts=number, started=started))
            raise
        except SetupError:
            raise
        except Exception as error:
            outcome = scoring.unscored(error)
        if self.provider.kind == ProviderKind.HTTP and self.probes_with_rows:
            # A user's service may choke on a made-up question, and asking it again costs nothing.
            self._probe = values
        self.spent.append(call := self._call(exchange, attempts=number, started=started))
        return CallResult(outcome, call)

    async def _ask(self, values: Mapping[str, Any]) -> CallResult:
        started = time.monotonic()
        for number in range(1, ATTEMPTS + 1):
            try:
                return await self.attempt(values, number=number)
            except (TransientError, SetupError) as fault:
                is_over = number == ATTEMPTS or time.monotonic() - started > RETRYING_SECONDS
                if _asks_for_long_wait(fault) or (is_over and isinstance(fault, RateLimited)):
                    raise
                if is_over or isinstance(fault, SetupError):
                    break
            await asyncio.sleep(FIRST_PAUSE_SECONDS * 2 ** (number - 1) * random.uniform(0.75, 1.25))
        # If an easy question fails too, the provider is at fault. If not, the row gets one more try.
        await self.attempt(self._probe)
        exchange = CallLog()
        try:
            return await self.attempt(values, number=number + 1, exchange=exchange)
        except (TransientError, SetupError) as fault:
            if isinstance(fault, RateLimited) or _asks_for_long_wait(fault):
                raise
            error = CannotScore(f"{fault} This row failed {number + 1} times while the provider was up.")
        return CallResult(scoring.unscored(error), self._call(exchange, attempts=number + 1, started=started))

    def _outcome(self, verdict: Verdict) -> Record:
        return scoring.scored(verdict)

    def _call(self, exchange: CallLog, *, attempts: int, started: float) -> Record:
        tokens = {"input_tokens": exchange.input_tokens, "output_tokens": exchange.output_tokens}
        return {
            "prompt": jsontext.storable(exchange.prompt),
            "reply": jsontext.storable(exchange.reply),
            **tokens,
            "cost": cost_of(self.provider, getattr(self.check, "model", ""), **tokens),
            "duration_ms": (time.monotonic() - started) * 1000,
            "attempts": attempts,
        }


def _asks_for_long_wait(fault: Exception) -> bool:
    return isinstance(fault, TransientError) and (fault.retry_after or 0) > LONGEST_PAUSE_SECONDS


def connect(provider: Provider, post: Post) -> ProviderConnection:
    try:
        key = secrets.decrypt(provider.encrypted_key)
    except secrets.WrongKey as error:
        raise SetupError(f"Its key cannot be read. {error}") from None
    return ProviderConnection(
        provider.kind,
        provider.base_url,
        key,
        scripts.BY_ADDRESS.get(provider.base_url, post),
        _memory(provider.pk, provider.base_url, hour=time.time() // 3600),
    )


def cost_of(provider: Provider, model: str, *, input_tokens: int, output_tokens: int) -> float | None:
    price = provider.prices.get(model)
    return (input_tokens * price["input"] + output_tokens * price["output"]) / 1e6 if price else None


@lru_cache(maxsize=256)
def _memory(provider_id: int, base_url: str, *, hour: float) -> dict[Any, Any]:
    """What a provider rejects is found out afresh each hour, in case that was only a passing fault."""
    return {}
