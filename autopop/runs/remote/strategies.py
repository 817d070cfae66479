"""The kinds of remote job that make one call for a row: scoring it, and replaying it against a candidate.

A whole conversation takes many calls, and its strategy is in conversation_strategy.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, cast
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from autopop.evaluators.base import Verdict
from autopop.evaluators.remote import CallLog, Post, RemoteCheck
from autopop.models import Call, Provider, ReplayStatus, RunJob, Trigger
from autopop.runs import commits, inputs, judge_examples, scoring
from autopop.runs.commits import CallDetails, NewReplay
from autopop.runs.inputs import RowToScore
from autopop.runs.remote.outages import Caller
from autopop.runs.remote.retrying_client import RetryingClient, Values
from autopop.runs.replay.candidate import Candidate, FreshAnswer
from autopop.runs.scoring import NewResult, ScoreOutcome, check_of, provider_for
from autopop.text import jsontext, personal_data
from autopop.text.hashing import identity_of


class CandidateOutcome(ScoreOutcome):
    answer: inputs.Cells


class SavedCall(NamedTuple):
    digest: UUID
    outcome: ScoreOutcome
    call_id: int
    is_erased: bool = False  # If so, an erasure reached its row meanwhile, and it was not stored.


class NextCall(NamedTuple):
    digest: UUID  # Its answer is stored and reused under this.
    values: Values
    provider_index: int = 0  # Which of the strategy's providers it goes to.


class CallStrategy(ABC):
    """What a job sends and stores for each row. Making one raises ValidationError if the job cannot run."""

    providers: list[Provider]
    caller: Caller
    results: Sequence[object]  # Those that have been added since the last commit.

    @property
    def held_bytes(self) -> int:
        """The size of what it keeps in memory for unfinished rows, apart from their calls' values."""
        return 0

    @abstractmethod
    def make_client(self, provider_index: int, post: Post) -> RetryingClient: ...

    @abstractmethod
    def next_batch(self, *, after: int, limit: int) -> tuple[list[RowToScore], bool]:
        """The next rows that have no result yet, and whether there are more."""

    @abstractmethod
    def first_call(self, row: RowToScore) -> NextCall: ...

    def take_answer(self, row: RowToScore, call: SavedCall) -> NextCall | None:
        """Add the row's result, or else return the call that the row needs next."""
        self.add_result(row, call.outcome, call.call_id)
        return None

    def reusable_calls(self, digests: Sequence[UUID]) -> QuerySet[Call]:
        return Call.objects.with_verdict(digests)

    @abstractmethod
    def add_result(self, row: RowToScore, outcome: ScoreOutcome, call_id: int | None = None) -> None: ...

    @abstractmethod
    def commit(self, *, is_last: bool, has_new_answers: bool) -> bool:
        """Save the results and renew the lease. Returns False if the lease was lost."""


class ScoringStrategy(CallStrategy):
    """Asks a judge, or another remote evaluator, for verdicts, and stores each as an `EvaluationResult`."""

    def __init__(self, job: RunJob) -> None:
        run_evaluator = job.evaluators.select_related("version").get()
        self.job, self.version, self.mapping = job, run_evaluator.version, run_evaluator.column_mapping
        self.results: list[NewResult] = []
        self.caller = Caller(version_id=self.version.pk)
        try:
            check = judge_examples.loaded(check_of(self.version), team_id=job.run.team_id)
            assert isinstance(check, RemoteCheck)
            self.check, self.providers = check, [provider_for(check, team_id=job.run.team_id)]
        except ValidationError as error:
            raise ValidationError(f"{self.version} cannot run. {' '.join(error.messages)}") from None

    def make_client(self, provider_index: int, post: Post) -> RetryingClient:
        return RetryingClient(self.check, self.providers[provider_index], post)

    def next_batch(self, *, after: int, limit: int) -> tuple[list[RowToScore], bool]:
        return inputs.next_batch(self.job, after=after, limit=limit, unscored_by=self.version.evaluator_id)

    def first_call(self, row: RowToScore) -> NextCall:
        values = scoring.inputs_of(self.check, self.mapping, row.cells)
        return NextCall(identity_of(self.version.pk, jsontext.encode_sorted(values).decode()), values)

    def reusable_calls(self, digests: Sequence[UUID]) -> QuerySet[Call]:
        # A run that asks for fresh verdicts reuses only its own.
        return Call.objects.with_verdict(digests, run_id=self.job.run_id if self.job.run.is_fresh else None)

    def add_result(self, row: RowToScore, outcome: ScoreOutcome, call_id: int | None = None) -> None:
        self.results.append(inputs.result_of(self.job, row, self.version.evaluator_id, outcome, call_id))

    def commit(self, *, is_last: bool, has_new_answers: bool) -> bool:
        results, self.results = self.results, []
        return commits.save_results(self.job, results, is_last=is_last)


class ReplayStrategy(CallStrategy):
    """Asks the run's candidate for fresh answers, and stores each as a `Replay` for other jobs to score."""

    # Each request repeats its conversation so far, so recording all of it would take quadratic space.
    recorded_characters = 100_000

    def __init__(self, job: RunJob) -> None:
        self.job, self.masks = job, job.run.dataset.masks
        self.candidate = Candidate.model_validate(job.run.candidate)
        self.results: list[NewReplay] = []
        self.caller = Caller(run_id=job.run_id)
        run, self.run_ids = job.run, [job.run_id]  # This run, then the one that it retries, and so on.
        while run.trigger == Trigger.RETRY and run.repeats and run.repeats.candidate == run.candidate:
            run = run.repeats
            self.run_ids.append(run.pk)
        self.speakers = self.candidate.speakers()
        try:
            self.providers = [provider_for(each, team_id=job.run.team_id) for each in self.speakers]
        except ValidationError as error:
            raise ValidationError(f"The candidate cannot be asked. {' '.join(error.messages)}") from None

    def make_client(self, provider_index: int, post: Post) -> RetryingClient:
        speaker, provider = self.speakers[provider_index], self.providers[provider_index]
        return CandidateClient(speaker, provider, post, masks=self.masks, recorded=self.recorded_characters)

    def next_batch(self, *, after: int, limit: int) -> tuple[list[RowToScore], bool]:
        return inputs.next_to_replay(self.job, after=after, limit=limit)

    def first_call(self, row: RowToScore) -> NextCall:
        # Only the run and its retries reuse an answer, because the bot behind an address can change.
        digest = identity_of("replay", self.run_ids[-1], row.version_id)
        return NextCall(digest, self.candidate.values_for(row.row_id, row.cells))

    def add_result(self, row: RowToScore, outcome: ScoreOutcome, call_id: int | None = None) -> None:
        answer = cast(CandidateOutcome, outcome).get("answer", {})
        replay: NewReplay = {
            "run_id": self.job.run_id,
            "row_id": row.row_id,
            "row_version_id": row.version_id,
            "call_id": call_id,
            "status": ReplayStatus.ANSWERED.value
            if outcome["status"] == scoring.SCORED
            else outcome["status"],
            "error": outcome.get("reason", ""),
            "size": len(jsontext.encode(answer)),
            "output": answer.get("output", ""),
            "tool_calls": answer.get("tool_calls", []),
            "context": answer.get("context"),
            "messages": answer.get("messages"),
            "ending": answer.get("ending", ""),
            "latency_ms": answer.get("latency_ms"),
            "tokens": answer.get("tokens"),
        }
        self.results.append(replay)

    def commit(self, *, is_last: bool, has_new_answers: bool) -> bool:
        results, self.results = self.results, []
        has_progressed = has_new_answers or bool(results)
        return commits.save_replays(self.job, results, is_last=is_last, has_progressed=has_progressed)


class CandidateClient(RetryingClient):
    """Masks a candidate's answers as the dataset masks its cells, because they are shown side by side."""

    # A bot may act on what it is asked, so no row is sent again just to see whether the bot is up.
    may_probe_with_rows = False

    def __init__(
        self, candidate: Candidate, provider: Provider, post: Post, *, masks: list[str], recorded: int
    ) -> None:
        """`recorded` is how many characters of each request and reply to keep."""
        super().__init__(candidate, provider, post)
        self.masks, self.recorded = masks, recorded

    def _outcome(self, verdict: Verdict) -> CandidateOutcome:
        assert isinstance(verdict, FreshAnswer)
        answer = {name: self._masked(value) for name, value in verdict.cells.items()}
        return {**scoring.scored(Verdict()), "answer": answer}

    def _details(self, log: CallLog, started: float) -> CallDetails:
        details = super()._details(log, started)
        details["prompt"] = _without_middle(details["prompt"], self.recorded)
        details["reply"] = _without_middle(self._masked(details["reply"]), self.recorded)
        return details

    def _masked(self, value: Any) -> Any:
        return personal_data.mask(value, self.masks) if self.masks else value


def _without_middle(text: str, kept: int) -> str:
    if (excess := len(text) - kept) <= 0:
        return text
    return f"{text[: kept // 2]}\n[{excess:,} characters left out of this record]\n{text[-kept // 2 :]}"
