"""What a job of outside calls asks about each row, and what it makes of the answers."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import QuerySet

from autopop.db.bulk import Record
from autopop.evaluators.base import Verdict
from autopop.evaluators.remote import ProviderConnection, RemoteCheck
from autopop.models import Call, EvaluationRun, Provider, ReplayStatus, RunJob, Trigger
from autopop.runs import batches, commits, scoring
from autopop.runs.checks import check_of, provider_for
from autopop.runs.remote.outages import Caller
from autopop.runs.remote.retrying_client import RetryingClient
from autopop.runs.replay.candidate import Candidate, FreshAnswer
from autopop.text import jsontext, personal_data
from autopop.text.hashing import identity_of

Values = dict[str, Any]

# Each request repeats its conversation so far. Kept whole, a long one's would take quadratic space.
RECORDED_REQUEST_CHARACTERS = 100_000


class Judging:
    """Asks an evaluator's service for verdicts, which become results."""

    def __init__(self, job: RunJob) -> None:
        self.job = job
        self.frozen = job.evaluators.select_related("version").get()
        self.caller = Caller(version_id=self.frozen.version_id)

    def prepare(self) -> Provider:
        try:
            check = check_of(self.frozen.version)
            assert isinstance(check, RemoteCheck)
            self.check = check
            return provider_for(check, team_id=self.job.run.team_id)
        except ValidationError as error:
            raise ValidationError(f"{self.frozen.version} cannot run. {' '.join(error.messages)}") from None

    def asker(self, provider: Provider, connection: ProviderConnection) -> RetryingClient:
        return RetryingClient(self.check, provider, connection)

    def next_batch(self, *, after: int, limit: int) -> tuple[list[batches.Work], bool]:
        return batches.next_batch(
            self.job, after=after, limit=limit, lacking=self.frozen.version.evaluator_id
        )

    def question(self, row: batches.Work) -> tuple[UUID, Values]:
        values = scoring.inputs_of(self.check, self.frozen.column_mapping, row.cells)
        return identity_of(self.frozen.version_id, jsontext.encode_sorted(values).decode()), values

    def reusable(self, calls: QuerySet[Call]) -> QuerySet[Call]:
        return calls.filter(run_id__unindexed=self.job.run_id) if self.job.run.is_fresh else calls

    def record(self, row: batches.Work, outcome: Record, call_id: int | None = None) -> Record:
        return batches.result_of(self.job, row, self.frozen.version.evaluator_id, outcome, call_id)

    def commit(self, records: Sequence[Record], *, is_last: bool) -> bool:
        return commits.save_results(self.job, records, is_last=is_last)


class Replaying:
    """Asks the run's candidate for fresh answers, which the run's other jobs then score."""

    def __init__(self, job: RunJob) -> None:
        self.job = job
        self.candidate = Candidate.model_validate(job.run.candidate)
        self.caller = Caller(run_id=job.run_id)
        self.first_run_id = _first_attempt(job.run).pk
        self.masks = job.run.dataset.masks

    def prepare(self) -> Provider:
        try:
            return provider_for(self.candidate, team_id=self.job.run.team_id)
        except ValidationError as error:
            raise ValidationError(f"The candidate cannot be asked. {' '.join(error.messages)}") from None

    def asker(self, provider: Provider, connection: ProviderConnection) -> RetryingClient:
        return _CandidateAsker(self.candidate, provider, connection, masks=self.masks)

    def next_batch(self, *, after: int, limit: int) -> tuple[list[batches.Work], bool]:
        return batches.next_to_replay(self.job, after=after, limit=limit)

    def question(self, row: batches.Work) -> tuple[UUID, Values]:
        # An answer serves only its run and that run's retries: what is behind an address may change.
        digest = identity_of("replay", self.first_run_id, row.version_id)
        return digest, self.candidate.question(row.row_id, row.cells)

    def reusable(self, calls: QuerySet[Call]) -> QuerySet[Call]:
        return calls

    def record(self, row: batches.Work, outcome: Record, call_id: int | None = None) -> Record:
        answer = outcome.get("answer", {})
        return {
            "run_id": self.job.run_id,
            "row_id": row.row_id,
            "row_version_id": row.version_id,
            "call_id": call_id,
            "status": ReplayStatus.ANSWERED.value if answer else outcome["status"],
            "error": outcome.get("reason", ""),
            "size": len(jsontext.encode(answer)),
            **{"output": "", "tool_calls": [], "context": None, "latency_ms": None, "tokens": None} | answer,
        }

    def commit(self, records: Sequence[Record], *, is_last: bool) -> bool:
        return commits.save_replays(self.job, records, is_last=is_last)


Errand = Judging | Replaying


class _CandidateAsker(RetryingClient):
    """A fresh answer stands beside the dataset's cells, so it is masked as they are."""

    # A bot may act on what it is asked, so no row is sent again just to see whether it is up.
    probes_with_rows = False

    def __init__(self, *arguments: Any, masks: list[str]) -> None:
        super().__init__(*arguments)
        self.masks = masks

    def _outcome(self, verdict: Verdict) -> Record:
        assert isinstance(verdict, FreshAnswer)
        return {"status": scoring.SCORED, "answer": self._masked(verdict.cells)}

    def _call(self, *arguments: Any, **options: Any) -> Record:
        call = super()._call(*arguments, **options)
        return call | {"prompt": _without_middle(call["prompt"])} | self._masked({"reply": call["reply"]})

    def _masked(self, cells: Mapping[str, Any]) -> Record:
        return {name: personal_data.mask(v, self.masks) if self.masks else v for name, v in cells.items()}


def _without_middle(request: str) -> str:
    if (excess := len(request) - RECORDED_REQUEST_CHARACTERS) <= 0:
        return request
    half = RECORDED_REQUEST_CHARACTERS // 2
    return f"{request[:half]}\n[{excess:,} characters left out of this record]\n{request[-half:]}"


def _first_attempt(run: EvaluationRun) -> EvaluationRun:
    while run.trigger == Trigger.RETRY and run.repeats and run.repeats.candidate == run.candidate:
        run = run.repeats
    return run
