"""Tries an evaluator, saved or not, on a few rows. No result is stored."""

import asyncio
from typing import Any, NamedTuple

from asgiref.sync import async_to_sync
from django.core.exceptions import ValidationError

from autopop import outbound
from autopop.evaluation.mappings import checked_mapping
from autopop.evaluators.base import CannotScore, Check, Verdict
from autopop.evaluators.remote import ProviderError, RemoteCheck
from autopop.models import Dataset, Provider
from autopop.runs import judge_examples, scoring
from autopop.runs.commits import CallDetails
from autopop.runs.remote import budget
from autopop.runs.remote.limiter import ConcurrencyLimiter
from autopop.runs.remote.retrying_client import ClientStopped, RetryingClient, Values
from autopop.runs.scoring import ScoreOutcome, build_usable, provider_for, refuse_problems

ROWS = 5
TIMEOUT_SECONDS = 60
NOT_TRIED = "Not tried."

Answer = tuple[ScoreOutcome, CallDetails | None]


class TrialResult(NamedTuple):
    row_id: int
    cells: dict[str, Any]
    result: ScoreOutcome
    call: CallDetails | None = None

    @property
    def was_tried(self) -> bool:
        """False if the team's limits left no room for its call."""
        return self.result["status"] != scoring.SKIPPED or not self.result["reason"].startswith(NOT_TRIED)

    @property
    def is_unanswered(self) -> bool:
        """For a remote check: whether the error is the provider's, and not the row's."""
        return self.result["status"] == scoring.ERROR and self.call is None


def try_on_rows(
    *, dataset: Dataset, kind: str, settings: dict[str, Any], column_mapping: dict[str, str] | None = None
) -> list[TrialResult]:
    check = build_usable(kind, settings)
    refuse_problems(check)
    columns = checked_mapping(check, column_mapping)
    rows = dict(dataset.current_rows().reverse().values_list("pk", "version__cells")[:ROWS])
    return try_on(check, columns, rows, team_id=dataset.team_id)


def try_on(
    check: Check, columns: dict[str, str], rows: dict[int, dict[str, Any]], *, team_id: int
) -> list[TrialResult]:
    """`rows` has each row's cells by its id. Outside calls for all of them are made at once."""
    if not isinstance(check, RemoteCheck):
        return [TrialResult(pk, cells, scoring.score(check, columns, cells)) for pk, cells in rows.items()]

    tried: dict[int, Answer] = {}
    questions = {}
    for pk, cells in rows.items():
        try:
            questions[pk] = scoring.inputs_of(check, columns, cells)
        except scoring.MissingInput as error:
            tried[pk] = scoring.unscored(error), None
    provider, check = provider_for(check, team_id=team_id), judge_examples.loaded(check, team_id=team_id)
    answers = ask_within_limits(check, provider, list(questions.values())) if questions else []
    tried |= zip(questions, answers, strict=True)
    return [TrialResult(pk, cells, *tried[pk]) for pk, cells in rows.items()]


def ask_within_limits(check: RemoteCheck, provider: Provider, questions: list[Values]) -> list[Answer]:
    """The rows that the team's limits leave no room for are skipped."""
    limiter = ConcurrencyLimiter(provider=provider)
    with limiter.locked():
        _, count, limit = limiter.acquire(wanted=len(questions), calls_per_slot=1, seconds=TIMEOUT_SECONDS)
        if not count:
            raise ValidationError(limit.reason)
    try:
        answers, billed = async_to_sync(_ask)(check, provider, questions[:count])
        budget.record_spending(provider, billed)
    finally:
        limiter.release()
    skipped = scoring.scored(Verdict(reason=f"{NOT_TRIED} {limit.reason}"), status=scoring.SKIPPED)
    return answers + [(skipped, None)] * (len(questions) - count)


async def _ask(
    check: RemoteCheck, provider: Provider, questions: list[Values]
) -> tuple[list[Answer], list[CallDetails]]:
    async def ask_once(values: Values) -> Answer:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await client.ask_once(values, [])
        except (ProviderError, ClientStopped, TimeoutError) as error:
            return scoring.unscored(CannotScore(str(error) or "There was no answer in time.")), None

    async with outbound.client(allow_private=provider.is_builtin) as post:
        client = RetryingClient(check, provider, post)
        return await asyncio.gather(*map(ask_once, questions)), client.billed
