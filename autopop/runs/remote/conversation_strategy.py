"""The remote job that replays whole conversations, one call at a time.

Each turn is stored as a `Call`, under a digest that names the call before it. So a job that is claimed again
starts each conversation from the beginning, and finds its turns stored until it comes to the one to ask for.
When a conversation ends or fails, its transcript is stored as a `Replay`.
"""

from typing import cast
from uuid import UUID

from autopop.evaluators.base import CannotScore, Verdict
from autopop.models import ProviderKind, Replay, ReplayStatus, RunJob
from autopop.runs import inputs, scoring
from autopop.runs.inputs import RowToScore
from autopop.runs.remote.strategies import CandidateOutcome, NextCall, ReplayStrategy, SavedCall
from autopop.runs.replay.conversation import Conversation, Speaker
from autopop.runs.scoring import ScoreOutcome
from autopop.text.hashing import identity_of


class ConversationStrategy(ReplayStrategy):
    # The transcript has all that was said, so a turn's record needs only enough to explain a failure.
    recorded_characters = 2000

    def __init__(self, job: RunJob) -> None:
        super().__init__(job)
        self.unfinished: dict[UUID, Conversation] = {}

    @property
    def held_bytes(self) -> int:
        return sum(each.recorded_size + each.size for each in self.unfinished.values())

    def next_batch(self, *, after: int, limit: int) -> tuple[list[RowToScore], bool]:
        """A retry keeps the finished conversations. The others start again, as a bot may have forgotten."""
        rows, has_more = super().next_batch(after=after, limit=limit)
        finished = Replay.objects.filter(
            run__in=self.run_ids[1:],
            row_version_id__among=[row.version_id for row in rows],
            status=ReplayStatus.ANSWERED,
        )
        outcomes = {
            version_id: _outcome(
                scoring.scored(Verdict()), dict(zip(inputs.CONVERSATION_FIELDS, cells, strict=True))
            )
            for version_id, *cells in finished.values_list("row_version", *inputs.CONVERSATION_FIELDS)
        }
        return [row._replace(outcome=outcomes.get(row.version_id)) for row in rows], has_more

    def first_call(self, row: RowToScore) -> NextCall:
        is_bot = self.providers[Speaker.CANDIDATE].kind == ProviderKind.HTTP
        self.unfinished[self._identity(row)] = Conversation(self.candidate, row.cells, is_bot=is_bot)
        return self._next_call(row, after=0)

    def take_answer(self, row: RowToScore, call: SavedCall) -> NextCall | None:
        conversation = self.unfinished[self._identity(row)]
        try:
            if call.is_erased:
                raise CannotScore("The row was erased.")
            if call.outcome["status"] != scoring.SCORED:
                raise CannotScore(call.outcome["reason"])
            conversation.add(cast(CandidateOutcome, call.outcome)["answer"])
            if not conversation.ending:
                return self._next_call(row, after=call.call_id)
            outcome = call.outcome
        except Exception as error:
            outcome = scoring.unscored(error)
            is_user = conversation.speaker is Speaker.USER
            place = "The simulated user, after turn" if is_user else "Turn"
            outcome["reason"] = f"{place} {conversation.turn}: {outcome['reason']}"
        del self.unfinished[self._identity(row)]
        self.add_result(row, _outcome(outcome, conversation.cells()), call.call_id)
        return None

    def _identity(self, row: RowToScore) -> UUID:
        """The run's time is part of it, because a bot may serve two installations whose ids are the same."""
        run = self.job.run
        return identity_of("conversation", run.pk, run.created_at.timestamp(), row.version_id)

    def _next_call(self, row: RowToScore, *, after: int) -> NextCall:
        identity = self._identity(row)
        speaker = (conversation := self.unfinished[identity]).speaker
        # The simulated user has a session of its own, in case its provider reports its traffic too.
        mark = {"row_id": row.row_id, "conversation": identity_of(identity.hex, speaker.name).hex[:10]}
        return NextCall(identity_of(identity.hex, after), conversation.request() | mark, speaker)


def _outcome(outcome: ScoreOutcome, answer: inputs.Cells) -> CandidateOutcome:
    return {**outcome, "answer": answer}
