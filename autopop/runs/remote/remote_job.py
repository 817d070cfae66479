"""The database's side of a job of outside calls: what to ask next, and storing the answers."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import Any, NamedTuple
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import OperationalError, connection, transaction
from psycopg.errors import LockNotAvailable

from autopop.db import bulk, clock, counters
from autopop.db.bulk import Record
from autopop.models import Call, Metric, Provider, RunJob, WaitCause
from autopop.runs import batches, commits, leases, lifecycle, scoring
from autopop.runs.remote import budget, outages
from autopop.runs.remote.limiter import ConcurrencyLimiter
from autopop.runs.remote.retrying_client import CallResult, ProviderUnavailable
from autopop.runs.remote.strategies import Errand, Judging, Replaying
from autopop.text import jsontext

BACKLOG_ROWS = 200
BACKLOG_BYTES = 64 * 1024 * 1024
# Questions to have ready for each slot, so that no slot idles while a step commits.
READY_PER_SLOT = 4
# The longest that a worker, which has other teams' tasks to do, waits for a lock.
PATIENCE_SECONDS = 0.2


@dataclass
class PendingCall:
    """Rows with the same inputs share one."""

    digest: UUID
    values: dict[str, Any]
    rows: list[batches.Work] = field(default_factory=list)
    is_granted: bool = False

    @cached_property
    def size(self) -> int:
        return len(jsontext.encode(self.values))


class SavedCall(NamedTuple):
    question: PendingCall
    outcome: Record
    call_id: int


class Grant(NamedTuple):
    slots: int = 0
    questions: Sequence[PendingCall] = ()
    is_busy: bool = False  # there is more to do without waiting for an answer


class RemoteJob:
    def __init__(self, job: RunJob, errand: Errand, provider: Provider) -> None:
        self.job, self.errand, self.provider = job, errand, provider
        self.share = ConcurrencyLimiter(provider=provider, job=job)
        self.open: dict[UUID, PendingCall] = {}  # oldest first
        self.results: list[Record] = []
        self.read_to, self.has_more = job.cursor, True
        self.has_been_answered = self.awaits_replay = False

    @classmethod
    def claim(cls, job_id: int) -> "RemoteJob | None":
        if (job := leases.claim(job_id)) is None:
            return None
        errand = Replaying(job) if job.is_replay else Judging(job)
        if outage := outages.ongoing(errand.caller):
            leases.pause(job, WaitCause.PROVIDER, outage.reason, until=outage.retry_at)
            return None
        try:
            return cls(job, errand, errand.prepare())
        except ValidationError as error:
            leases.give_up(job, " ".join(error.messages))
            return None

    def begin(self) -> Grant | None:
        """The first step, which waits long for no lock. None when the job has had to let go again."""
        self._read_rows()
        try:
            with _impatient_transaction():
                # Nothing is asked while the config is stuck, because the answers could not be stored.
                leases.lock_run(self.job)
            with _impatient_transaction():
                self.share.lock()
                if (step := self._grant(slots_in_use=0, is_winding_down=False)) is None:
                    self.share.release()
                return step
        except OperationalError as error:
            if not isinstance(error.__cause__, LockNotAvailable):
                raise
            for question in self.open.values():
                question.is_granted = False
            return Grant(is_busy=True)

    def store(
        self, answers: Sequence[tuple[PendingCall, CallResult]], spent: Sequence[Record]
    ) -> list[SavedCall]:
        """Keep what has been paid for. It changes nothing in the ledger, so it can run beside a step."""
        self.share.spend(spent)
        stored, calls, now = [], [], clock.now()
        for pk, (question, answer) in zip(bulk.reserve_ids(Call, len(answers)), answers, strict=True):
            verdict = answer.outcome if answer.outcome["status"] == scoring.SCORED else None
            names = {
                "id": pk,
                "version_id": self.errand.caller.version_id,
                "run_id": self.job.run_id,
                "row_id": question.rows[0].row_id,
            }
            calls.append(
                {**names, "digest": question.digest, "verdict": verdict, "created_at": now, **answer.call}
            )
            stored.append(SavedCall(question, answer.outcome, pk))
        commits.save_calls(self.job, calls)
        return stored

    def step(self, stored: Sequence[SavedCall], *, slots_in_use: int, is_winding_down: bool) -> Grant | None:
        """Commit the answers' results, and grant more to ask. None when this worker is to stop."""
        if not self._commit(stored):
            return None
        if self.has_more and self._has_room() and not is_winding_down:
            self._read_rows()
        with transaction.atomic():
            self.share.lock()
            return self._grant(slots_in_use=slots_in_use, is_winding_down=is_winding_down)

    def let_go(self, trouble: ProviderUnavailable | None) -> None:
        """To wait for the provider if it is in trouble, and otherwise to start afresh."""
        if trouble is None:
            leases.release(self.job)
            return
        outage = outages.note(
            self.provider,
            caller=self.errand.caller,
            reason=str(trouble),
            retry_after=trouble.retry_after,
        )
        with transaction.atomic():
            leases.pause(self.job, WaitCause.PROVIDER, outage.reason, until=outage.retry_at)
            counters.add(self.job.run.team_id, {Metric.FAILED_CALLS: 1})

    def _grant(self, *, slots_in_use: int, is_winding_down: bool) -> Grant | None:
        """The caller locks the team."""
        granted = [question for question in self.open.values() if question.is_granted]
        is_allowed, outage = leases.is_allowed(self.job.run), outages.ongoing(self.errand.caller)
        may_ask = is_allowed and not outage and not is_winding_down
        offered = min(self.share.slots(), len(self.open)) if may_ask else 0
        askable = self._askable()
        is_cost_limited = self.share.team.daily_cost_budget is not None
        room = max(0, offered * (2 if is_cost_limited else READY_PER_SLOT) - len(granted))
        fresh = askable[: self.share.affordable(min(room, len(askable)), besides=len(granted))]
        for question in fresh:
            question.is_granted = True
        digests = [question.digest for question in granted + fresh]
        slots = min(offered, len(digests))
        self.share.keep(slots=max(slots, slots_in_use), calls=len(digests), digests=digests)
        is_busy = bool(self.results) or not (self.open or self.awaits_replay or is_winding_down)
        if slots:
            leases.end_wait(self.job)
        if slots or slots_in_use or is_busy or is_winding_down:
            return Grant(slots, fresh, is_busy)
        if not is_allowed:
            leases.pause(self.job, None, "", until=None)
        elif not self.open:
            leases.wait_for_replay(
                self.job, next_batch=partial(self.errand.next_batch, after=self.read_to, limit=1)
            )
        elif outage:
            leases.pause(self.job, WaitCause.PROVIDER, outage.reason, until=outage.retry_at)
        elif not (askable or granted):
            self.job.awaited = list(self.open)
            self._wait_for_others(WaitCause.ANSWERS, "The same inputs are being paid for by other work.")
        elif offered:
            budget.note_pause(self.job.run.team_id)
            self._wait_for_others(WaitCause.BUDGET, self.share.limit, until=self.share.budget_renews_at)
        else:
            self._wait_for_others(WaitCause.SLOTS, self.share.limit)
        return None

    def _wait_for_others(self, wait: WaitCause, reason: str, *, until: datetime | None = None) -> None:
        """They wake this job when they let go. A dead worker cannot, so it also wakes as a hold lapses."""
        leases.pause(self.job, wait, reason, until=until)
        if self.share.others:
            lifecycle.wake([self.job], at=min(hold.until for hold in self.share.others))

    def _commit(self, stored: Sequence[SavedCall]) -> bool:
        for question, outcome, call_id in stored:
            self._settle(question, outcome, call_id=call_id)
        if stored and not self.has_been_answered:
            self.has_been_answered = True
            outages.end(self.provider, caller=self.errand.caller)
        results, self.results = self.results, []
        oldest = next(iter(self.open.values()), None)
        self.job.cursor = oldest.rows[0].version_id - 1 if oldest else self.read_to
        is_last = not self.open and not self.has_more
        return self.errand.commit(results, is_last=is_last) and not is_last

    def _has_room(self) -> bool:
        return len(self.open) < BACKLOG_ROWS and sum(each.size for each in self.open.values()) < BACKLOG_BYTES

    def _read_rows(self) -> None:
        rows, self.has_more = self.errand.next_batch(after=self.read_to, limit=BACKLOG_ROWS)
        self.awaits_replay = self.has_more and not rows
        for row in rows:
            self.read_to = row.version_id
            if row.outcome:
                self.results.append(self.errand.record(row, row.outcome))
                continue
            try:
                digest, values = self.errand.question(row)
            except Exception as error:
                self.results.append(self.errand.record(row, scoring.unscored(error)))
                continue
            self.open.setdefault(digest, PendingCall(digest, values)).rows.append(row._replace(cells={}))

    def _askable(self) -> list[PendingCall]:
        """Settle what has a verdict already, and give what nobody else is paying for."""
        waiting = {digest: question for digest, question in self.open.items() if not question.is_granted}
        known = self.errand.reusable(Call.objects.filter(digest__among=waiting, verdict__isnull=False))
        for digest, pk, verdict in (
            known.order_by("-pk").values_list("digest", "pk", "verdict") if waiting else ()
        ):
            if question := waiting.pop(digest, None):
                self._settle(question, dict(verdict or {}), call_id=pk)
        taken = self.share.paid_for_by_others()
        askable = [question for digest, question in waiting.items() if digest not in taken]
        if self.job.waits_for == WaitCause.PROVIDER:
            # One row may have passed for an outage, so others get the chance to show that it is none.
            random.shuffle(askable)
        return askable

    def _settle(self, question: PendingCall, outcome: Record, *, call_id: int) -> None:
        del self.open[question.digest]
        self.results += [self.errand.record(row, outcome, call_id) for row in question.rows]


@contextmanager
def _impatient_transaction() -> Iterator[None]:
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL lock_timeout = %s", [int(PATIENCE_SECONDS * 1000)])
        yield
