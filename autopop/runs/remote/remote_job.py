"""The database side of a job that calls an outside service: which calls to make, and saving their answers."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple, cast
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import OperationalError, connection, transaction
from psycopg.errors import LockNotAvailable

from autopop.db import bulk, clock, counters
from autopop.evaluators.remote import ProviderError
from autopop.models import Call, Metric, Provider, RunJob, WaitCause
from autopop.runs import commits, inputs, jobs, scoring
from autopop.runs.commits import CallDetails
from autopop.runs.remote import budget, outages
from autopop.runs.remote.conversation_strategy import ConversationStrategy
from autopop.runs.remote.limiter import ConcurrencyLimiter, Deferral
from autopop.runs.remote.retrying_client import CallResult, Values
from autopop.runs.remote.strategies import CallStrategy, NextCall, ReplayStrategy, SavedCall, ScoringStrategy
from autopop.text import jsontext

# A job reads no more rows while it has this many pending calls, or this much text in them.
BACKLOG_ROWS = 200
BACKLOG_BYTES = 64 * 1024 * 1024
# The first step runs in a worker that has other teams' tasks to do, so it waits only this long for a lock.
FIRST_LOCK_TIMEOUT_MS = 200


@dataclass
class PendingCall:
    """A call that has yet to be answered. The job's rows with the same inputs share one."""

    digest: UUID
    values: Values
    provider_index: int = 0
    rows: list[inputs.RowToScore] = field(default_factory=list)
    is_granted: bool = False

    @cached_property
    def size(self) -> int:
        return len(jsontext.encode(self.values))


class Grant(NamedTuple):
    """What the runner may do until the next step: how many calls at once, and which new ones."""

    slots: int = 0
    calls: Sequence[PendingCall] = ()
    has_database_work: bool = False  # If so, the next step need not wait for an answer.


class RemoteJob:
    """A claimed `RunJob` of the remote lane. Its methods block on the database, and make no calls."""

    def __init__(self, record: RunJob, strategy: CallStrategy) -> None:
        self.record, self.strategy = record, strategy
        # If either side of a conversation is billed, neither goes on without budget.
        billed_if_any = max(strategy.providers, key=lambda provider: provider.is_billed)
        self.limiter = ConcurrencyLimiter(provider=billed_if_any, job=record)
        self.pending: dict[UUID, PendingCall] = {}  # By digest.
        self.read_to, self.has_more_rows = record.cursor, True
        self.awaits_replay = False
        self.have_answered: set[int] = set()  # The indexes of these providers.

    @classmethod
    def claim(cls, job_id: int) -> "RemoteJob | None":
        if (record := jobs.claim(job_id)) is None:
            return None
        try:
            return cls(record, _strategy_for(record))
        except ValidationError as error:
            jobs.give_up(record, " ".join(error.messages))
            return None

    def begin(self) -> Grant | None:
        """Take the first step. Returns None if the job was deferred."""
        self._read_rows()
        self._reuse_verdicts()
        try:
            with _short_lock_timeout():
                # Answers are saved under this lock, so no call starts while a stuck process holds it.
                jobs.lock_run(self.record)
            with _short_lock_timeout():
                if (grant := self._grant_or_defer(slots_in_use=0, is_stopping=False)) is None:
                    self.limiter.release()
                return grant
        except OperationalError as error:
            if not isinstance(error.__cause__, LockNotAvailable):
                raise
            # The next step runs in a database thread, which can afford to wait for the lock.
            for call in self.pending.values():
                call.is_granted = False
            return Grant(has_database_work=True)

    def save_calls(
        self,
        answered: Sequence[tuple[PendingCall, CallResult]],
        billed: Sequence[tuple[Provider, list[CallDetails]]],
    ) -> list[SavedCall]:
        """Save what has been paid for. This changes nothing in the job, so it can run during a step."""
        for provider, calls in billed:
            budget.record_spending(provider, calls)
        records: list[commits.NewCall] = []
        now = clock.now()
        for pk, (call, result) in zip(bulk.reserve_ids(Call, len(answered)), answered, strict=True):
            records.append(
                {
                    "id": pk,
                    "version_id": self.strategy.caller.version_id,
                    "run_id": self.record.run_id,
                    "row_id": call.rows[0].row_id,
                    "digest": call.digest,
                    "verdict": result.outcome if result.outcome["status"] == scoring.SCORED else None,
                    "created_at": now,
                    **result.details,
                }
            )
        erased = commits.save_calls(self.record, records)
        return [
            SavedCall(record["digest"], result.outcome, record["id"], is_erased=record["row_id"] in erased)
            for record, (_, result) in zip(records, answered, strict=True)
        ]

    def step(self, saved: Sequence[SavedCall], *, slots_in_use: int, is_stopping: bool) -> Grant | None:
        """Commit results and grant more calls. Returns None if the job ended, was deferred or was lost."""
        for index in {self.pending[call.digest].provider_index for call in saved} - self.have_answered:
            self.have_answered.add(index)
            outages.end(self.strategy.providers[index], caller=self.strategy.caller)
        for call in saved:
            self._resolve(call)
        if not self._commit(has_new_answers=bool(saved)):
            return None
        if self.has_more_rows and self._backlog_has_room() and not is_stopping:
            self._read_rows()
        self._reuse_verdicts()
        return self._grant_or_defer(slots_in_use=slots_in_use, is_stopping=is_stopping)

    def stop(self, failures: Sequence[tuple[Provider, ProviderError]]) -> None:
        """Pause the job if a provider failed. Otherwise its lease expired, so release it."""
        if not failures:
            jobs.release(self.record)
            return
        provider, failure = max(failures, key=lambda each: each[1].retry_after)
        outage = outages.record_failure(provider, caller=self.strategy.caller, failure=failure)
        with transaction.atomic():
            self._defer(Deferral(WaitCause.PROVIDER, outage.reason, outage.retry_at))
            counters.add(provider.team_id, {Metric.FAILED_CALLS: 1})

    def _read_rows(self) -> None:
        rows, self.has_more_rows = self.strategy.next_batch(after=self.read_to, limit=BACKLOG_ROWS)
        self.awaits_replay = self.has_more_rows and not rows
        for row in rows:
            self.read_to = row.position
            if row.outcome:
                self.strategy.add_result(row, row.outcome)
                continue
            try:
                call = self.strategy.first_call(row)
            except Exception as error:
                self.strategy.add_result(row, scoring.unscored(error))
                continue
            self._add_pending(call, row._replace(cells={}))

    def _add_pending(self, call: NextCall, row: inputs.RowToScore) -> None:
        self.pending.setdefault(call.digest, PendingCall(*call)).rows.append(row)

    def _backlog_has_room(self) -> bool:
        calls, room = self.pending.values(), BACKLOG_BYTES - self.strategy.held_bytes
        return len(calls) < BACKLOG_ROWS and sum(call.size for call in calls) < room

    def _reuse_verdicts(self) -> None:
        """Resolve the calls that have a stored verdict. Another job's calls in flight are not waited for."""
        digests = [call.digest for call in self.pending.values() if not call.is_granted]
        while digests:
            known = set(self.pending)
            stored = self.strategy.reusable_calls(digests).order_by("-pk")
            for digest, verdict, pk in stored.values_list("digest", "verdict", "pk"):
                if verdict and digest in self.pending:
                    self._resolve(SavedCall(digest, cast(scoring.ScoreOutcome, verdict), pk))
            # A conversation's next turn may be stored too. This is how it resumes.
            digests = [digest for digest in self.pending if digest not in known]

    def _resolve(self, call: SavedCall) -> None:
        for row in self.pending.pop(call.digest).rows:
            if next_call := self.strategy.take_answer(row, call):
                self._add_pending(next_call, row)

    def _commit(self, *, has_new_answers: bool) -> bool:
        """Save the results and the cursor, and renew the lease. Returns whether the job goes on."""
        # Answers come out of order, so the cursor stays behind the oldest row that has none.
        unanswered = (call.rows[0].position - 1 for call in self.pending.values())
        self.record.cursor = min(unanswered, default=self.read_to)
        is_last = not self.pending and not self.has_more_rows
        return self.strategy.commit(is_last=is_last, has_new_answers=has_new_answers) and not is_last

    def _grant_or_defer(self, *, slots_in_use: int, is_stopping: bool) -> Grant | None:
        waiting = [call for call in self.pending.values() if not call.is_granted]
        # The oldest rows go first, so that conversations are finished before more are begun.
        waiting.sort(key=lambda call: call.rows[0].position)
        if self.record.waits_for == WaitCause.PROVIDER:
            # One bad row may have looked like an outage, so other rows get the chance to go first.
            random.shuffle(waiting)
        needs_rows = not (self.pending or self.awaits_replay or is_stopping)
        has_database_work = bool(self.strategy.results) or needs_rows
        with self.limiter.locked():
            blocker = self._blocker()
            allowance = self.limiter.acquire(
                wanted=0 if blocker or is_stopping else len(self.pending),
                granted=len(self.pending) - len(waiting),
                slots_in_use=slots_in_use,
            )
            if allowance.slots:
                jobs.end_wait(self.record)
            elif not (slots_in_use or has_database_work or is_stopping):
                self._defer(blocker or allowance.limited_by)
                return None
        for call in waiting[: allowance.new_calls]:
            call.is_granted = True
        return Grant(allowance.slots, waiting[: allowance.new_calls], has_database_work)

    def _blocker(self) -> Deferral | None:
        """What forbids all calls for now, whatever the limits allow: a feature flag or an outage."""
        if not jobs.is_allowed(self.record.run):
            return Deferral(None, "")
        if outage := outages.ongoing(self.strategy.caller):
            return Deferral(WaitCause.PROVIDER, outage.reason, outage.retry_at)
        return None

    def _defer(self, deferral: Deferral) -> None:
        """Release the lease, and arrange for the job to be woken when it may be able to go on."""
        if self.awaits_replay and not self.pending:
            next_batch = partial(self.strategy.next_batch, after=self.read_to, limit=1)
            jobs.wait_for_replay(self.record, next_batch=next_batch)
            return
        if deferral.cause == WaitCause.BUDGET:
            budget.alert_if_spent(self.limiter.team)
        jobs.pause(self.record, deferral.cause, deferral.reason, until=deferral.until)
        if deferral.recheck_at:
            jobs.wake([self.record], at=deferral.recheck_at)


def _strategy_for(job: RunJob) -> CallStrategy:
    if not job.is_replay:
        return ScoringStrategy(job)
    return ConversationStrategy(job) if "user" in (job.run.candidate or {}) else ReplayStrategy(job)


@contextmanager
def _short_lock_timeout() -> Iterator[None]:
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL lock_timeout = %s", [FIRST_LOCK_TIMEOUT_MS])
        yield
