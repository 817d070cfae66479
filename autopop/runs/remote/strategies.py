"""The two kinds of remote job: scoring rows with an evaluator, and replaying them against a candidate."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, cast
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

# Each replayed request repeats its conversation so far, so recording all of it would take quadratic space.
RECORDED_REQUEST_CHARACTERS = 100_000


class CandidateOutcome(ScoreOutcome):
    answer: inputs.Cells


class CallStrategy(ABC):
    """What a job sends and stores for each row. Making one raises ValidationError if the job cannot run."""

    provider: Provider
    caller: Caller
    results: Sequence[object]  # Those that have been added since the last commit.

    @abstractmethod
    def make_client(self, post: Post) -> RetryingClient: ...

    @abstractmethod
    def next_batch(self, *, after: int, limit: int) -> tuple[list[RowToScore], bool]:
        """The next rows that have no result yet, and whether there are more."""

    @abstractmethod
    def inputs_of(self, row: RowToScore) -> tuple[UUID, Values]:
        """The digest under which the row's answer is stored and reused, and the values to send."""

    def reusable_calls(self, digests: Sequence[UUID]) -> QuerySet[Call]:
        return Call.objects.with_verdict(digests)

    @abstractmethod
    def add_result(self, row: RowToScore, outcome: ScoreOutcome, call_id: int | None = None) -> None: ...

    @abstractmethod
    def commit(self, *, is_last: bool) -> bool:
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
            self.check, self.provider = check, provider_for(check, team_id=job.run.team_id)
        except ValidationError as error:
            raise ValidationError(f"{self.version} cannot run. {' '.join(error.messages)}") from None

    def make_client(self, post: Post) -> RetryingClient:
        return RetryingClient(self.check, self.provider, post)

    def next_batch(self, *, after: int, limit: int) -> tuple[list[RowToScore], bool]:
        return inputs.next_batch(self.job, after=after, limit=limit, unscored_by=self.version.evaluator_id)

    def inputs_of(self, row: RowToScore) -> tuple[UUID, Values]:
        values = scoring.inputs_of(self.check, self.mapping, row.cells)
        return identity_of(self.version.pk, jsontext.encode_sorted(values).decode()), values

    def reusable_calls(self, digests: Sequence[UUID]) -> QuerySet[Call]:
        # A run that asks for fresh verdicts reuses only its own.
        return Call.objects.with_verdict(digests, run_id=self.job.run_id if self.job.run.is_fresh else None)

    def add_result(self, row: RowToScore, outcome: ScoreOutcome, call_id: int | None = None) -> None:
        self.results.append(inputs.result_of(self.job, row, self.version.evaluator_id, outcome, call_id))

    def commit(self, *, is_last: bool) -> bool:
        results, self.results = self.results, []
        return commits.save_results(self.job, results, is_last=is_last)


class ReplayStrategy(CallStrategy):
    """Asks the run's candidate for fresh answers, and stores each as a `Replay` for other jobs to score."""

    def __init__(self, job: RunJob) -> None:
        self.job, self.masks = job, job.run.dataset.masks
        self.candidate = Candidate.model_validate(job.run.candidate)
        self.results: list[NewReplay] = []
        self.caller = Caller(run_id=job.run_id)
        first = job.run
        while first.trigger == Trigger.RETRY and first.repeats and first.repeats.candidate == first.candidate:
            first = first.repeats
        self.first_run_id = first.pk  # The run that this one retries, through any number of retries.
        try:
            self.provider = provider_for(self.candidate, team_id=job.run.team_id)
        except ValidationError as error:
            raise ValidationError(f"The candidate cannot be asked. {' '.join(error.messages)}") from None

    def make_client(self, post: Post) -> RetryingClient:
        return CandidateClient(self.candidate, self.provider, post, masks=self.masks)

    def next_batch(self, *, after: int, limit: int) -> tuple[list[RowToScore], bool]:
        return inputs.next_to_replay(self.job, after=after, limit=limit)

    def inputs_of(self, row: RowToScore) -> tuple[UUID, Values]:
        # Only the run and its retries reuse an answer, because the bot behind an address can change.
        digest = identity_of("replay", self.first_run_id, row.version_id)
        return digest, self.candidate.values_for(row.row_id, row.cells)

    def add_result(self, row: RowToScore, outcome: ScoreOutcome, call_id: int | None = None) -> None:
        answer = cast(CandidateOutcome, outcome).get("answer", {})
        replay: NewReplay = {
            "run_id": self.job.run_id,
            "row_id": row.row_id,
            "row_version_id": row.version_id,
            "call_id": call_id,
            "status": ReplayStatus.ANSWERED.value if answer else outcome["status"],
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

    def commit(self, *, is_last: bool) -> bool:
        results, self.results = self.results, []
        return commits.save_replays(self.job, results, is_last=is_last)


class CandidateClient(RetryingClient):
    """Masks a candidate's answers as the dataset masks its cells, because they are shown side by side."""

    # A bot may act on what it is asked, so no row is sent again just to see whether the bot is up.
    may_probe_with_rows = False

    def __init__(self, candidate: Candidate, provider: Provider, post: Post, *, masks: list[str]) -> None:
        super().__init__(candidate, provider, post)
        self.masks = masks

    def _outcome(self, verdict: Verdict) -> CandidateOutcome:
        assert isinstance(verdict, FreshAnswer)
        answer = {name: self._masked(value) for name, value in verdict.cells.items()}
        return {**scoring.scored(Verdict()), "answer": answer}

    def _details(self, log: CallLog, started: float) -> CallDetails:
        details = super()._details(log, started)
        details["prompt"] = _without_middle(details["prompt"])
        details["reply"] = self._masked(details["reply"])
        return details

    def _masked(self, value: Any) -> Any:
        return personal_data.mask(value, self.masks) if self.masks else value


def _without_middle(request: str) -> str:
    if (excess := len(request) - RECORDED_REQUEST_CHARACTERS) <= 0:
        return request
    half = RECORDED_REQUEST_CHARACTERS // 2
    return f"{request[:half]}\n[{excess:,} characters left out of this record]\n{request[-half:]}"
