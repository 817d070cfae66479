"""The database's side of a job of outside calls: what to ask next, and storing the answers."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction

from autopop import bulk, clock, jsontext
from autopop.alerts import budget
from autopop.bulk import Record
from autopop.datasets.append import identity_of
from autopop.evaluators.remote import RemoteCheck
from autopop.models import Call, Metric, Provider, RunJob, Wait
from autopop.monitoring import counters
from autopop.runs import batches, leases, outages, scoring
from autopop.runs.asking import Answer, Unavailable
from autopop.runs.evaluators import check_of, provider_for
from autopop.runs.holds import Share

BACKLOG_ROWS = 200
# Questions to have ready for each slot, so that no slot idles while a step commits.
READY_PER_SLOT = 4


@dataclass
class Question:
    """Rows with the same inputs share one."""

    digest: UUID
    values: dict[str, Any]
    rows: list[batches.Work] = field(default_factory=list)
    is_granted: bool = False


class Step(NamedTuple):
    slots: int = 0
    questions: Sequence[Question] = ()
    is_busy: bool = False  # there is more to do without waiting for an answer


class Ledger:
    def __init__(self, job: RunJob, check: RemoteCheck, provider: Provider) -> None:
        self.job, self.check, self.provider = job, check, provider
        self.frozen = job.evaluators.select_related("version").get()
        self.share = Share(provider=provider, job=job)
        self.open: dict[UUID, Question] = {}  # oldest first
        self.results: list[Record] = []
        self.read_to, self.has_more = job.cursor, True
        self.has_been_answered = False
        self.is_idle = False

    @classmethod
    def claim(cls, job_id: int) -> "Ledger | None":
        if (job := leases.claim(job_id)) is None:
            return None
        version = job.evaluators.select_related("version").get().version
        if outage := outages.ongoing(version.pk):
            leases.pause(job, Wait.PROVIDER, outage.reason, until=outage.retry_at)
            return None
        try:
            check = check_of(version)
            assert isinstance(check, RemoteCheck)
            return cls(job, check, provider_for(check, team_id=job.run.team_id))
        except ValidationError as error:
            leases.give_up(job, f"{version} cannot run. {' '.join(error.messages)}")
            return None

    def step(
        self,
        answers: Sequence[tuple[Question, Answer]],
        *,
        spent: Sequence[Record],
        slots_in_use: int,
        is_winding_down: bool,
    ) -> Step | None:
        """Commit what has been answered, and grant more to ask. None when this worker is to stop."""
        self.share.spend(spent)
        if not self._commit(answers):
            return None
        if self.has_more and len(self.open) < BACKLOG_ROWS and not is_winding_down:
            self._read_rows()
        granted = [question for question in self.open.values() if question.is_granted]
        is_allowed, outage = leases.is_allowed(self.job.run), outages.ongoing(self.frozen.version_id)
        with transaction.atomic():
            self.share.lock()
            may_ask = is_allowed and not outage and not is_winding_down
            slots = min(self.share.slots(), len(self.open)) if may_ask else 0
            wait = Wait.BUDGET if slots else Wait.SLOTS
            askable = self._askable()
            is_cost_limited = self.share.team.daily_cost_budget is not None
            room = max(0, slots * (2 if is_cost_limited else READY_PER_SLOT) - len(granted))
            fresh = askable[: self.share.affordable(min(room, len(askable)), besides=len(granted))]
            for question in fresh:
                question.is_granted = True
            digests = [question.digest for question in granted + fresh]
            slots = min(slots, len(digests))
            self.share.keep(slots=max(slots, slots_in_use), calls=len(digests), digests=digests)
        is_busy = bool(self.results) or not self.open
        self._note_idle(not (is_busy or askable or granted))
        if slots:
            leases.end_wait(self.job)
        if slots or slots_in_use or is_busy or is_winding_down or not (askable or granted):
            return Step(slots, fresh, is_busy)
        if not is_allowed:
            leases.pause(self.job, None, "", until=None)
        elif outage:
            leases.pause(self.job, Wait.PROVIDER, outage.reason, until=outage.retry_at)
        elif wait == Wait.BUDGET:
            with transaction.atomic():
                budget.note_pause(self.job.run.team_id)
                leases.pause(self.job, wait, self.share.limit, until=self.share.budget_renews_at)
        else:
            leases.pause(self.job, wait, self.share.limit, until=None)
        return None

    def wait_for_provider(self, trouble: Unavailable) -> None:
        outage = outages.note(
            self.provider,
            version_id=self.frozen.version_id,
            reason=str(trouble),
            retry_after=trouble.retry_after,
        )
        with transaction.atomic():
            leases.pause(self.job, Wait.PROVIDER, outage.reason, until=outage.retry_at)
            counters.add(self.job.run.team_id, {Metric.FAILED_CALLS: 1})

    def _note_idle(self, is_idle: bool) -> None:
        """A job that only waits for others' answers is not to blame if its worker dies."""
        if is_idle != self.is_idle:
            self.is_idle = is_idle
            leases.count_attempt(self.job, counts=not is_idle)

    def _commit(self, answers: Sequence[tuple[Question, Answer]]) -> bool:
        calls, now = [], clock.now()
        for pk, (question, answer) in zip(bulk.reserve_ids(Call, len(answers)), answers, strict=True):
            verdict = answer.outcome if answer.outcome["status"] == scoring.SCORED else None
            names = {
                "id": pk,
                "version_id": self.frozen.version_id,
                "run_id": self.job.run_id,
                "row_id": question.rows[0].row_id,
            }
            calls.append(
                {**names, "digest": question.digest, "verdict": verdict, "created_at": now, **answer.call}
            )
            self._settle(question, answer.outcome, call_id=pk)
        if calls and not self.has_been_answered:
            self.has_been_answered = True
            outages.end(self.provider, version_id=self.frozen.version_id)
        results, self.results = self.results, []
        oldest = next(iter(self.open.values()), None)
        self.job.cursor = oldest.rows[0].version_id - 1 if oldest else self.read_to
        is_last = not self.open and not self.has_more
        return leases.commit(self.job, results, calls=calls, is_last=is_last) and not is_last

    def _read_rows(self) -> None:
        evaluator_id = self.frozen.version.evaluator_id
        rows, self.has_more = batches.next_batch(
            self.job, after=self.read_to, limit=BACKLOG_ROWS, lacking=evaluator_id
        )
        for row in rows:
            self.read_to = row.version_id
            try:
                values = scoring.inputs_of(self.check, self.frozen.column_mapping, row.cells)
            except Exception as error:
                self.results.append(batches.result_of(self.job, row, evaluator_id, scoring.unscored(error)))
                continue
            digest = identity_of(self.frozen.version_id, jsontext.encode_sorted(values).decode())
            self.open.setdefault(digest, Question(digest, values)).rows.append(row._replace(cells={}))

    def _askable(self) -> list[Question]:
        """Settle what has a verdict already, and give what nobody else is paying for."""
        waiting = {digest: question for digest, question in self.open.items() if not question.is_granted}
        known = Call.objects.filter(digest__among=waiting, verdict__isnull=False)
        if self.job.run.is_fresh:
            known = known.filter(run_id__unindexed=self.job.run_id)
        for digest, pk, verdict in (
            known.order_by("-pk").values_list("digest", "pk", "verdict") if waiting else ()
        ):
            if question := waiting.pop(digest, None):
                self._settle(question, dict(verdict or {}), call_id=pk)
        taken = self.share.paid_for_by_others()
        askable = [question for digest, question in waiting.items() if digest not in taken]
        if self.job.waits_for == Wait.PROVIDER:
            # One row may have passed for an outage, so others get the chance to show that it is none.
            random.shuffle(askable)
        return askable

    def _settle(self, question: Question, outcome: Record, *, call_id: int) -> None:
        del self.open[question.digest]
        evaluator_id = self.frozen.version.evaluator_id
        self.results += [
            batches.result_of(self.job, row, evaluator_id, outcome, call_id) for row in question.rows
        ]
