from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from pydantic import Field

from autopop import filters
from autopop.analysis.summaries import scores_by_row
from autopop.api.base import Request, Router, fill, find
from autopop.api.rows import ScoreOut, show_scores
from autopop.api.rules import find_rule
from autopop.models import EvaluationResult
from autopop.rules.explain import Explanation, ItemState, explain
from autopop.teams import flags

router = Router("Rules", flag=flags.AUTO_POPULATE)


@dataclass
class VerdictOut:
    condition: str
    group: Annotated[int, Field(description="The filter matches if all conditions of one group hold.")]
    holds: bool


@dataclass
class OutcomeOut:
    turn: int | None
    matches: bool
    conditions: list[VerdictOut]
    place: ItemState
    reason: str
    until: Annotated[datetime | None, Field(description="When its wait ends.")]
    row_id: Annotated[int | None, Field(description="Its row, or the one that it duplicates.")]
    scores: dict[str, ScoreOut]


@dataclass
class ExplanationOut(OutcomeOut):
    session: str
    turns: Annotated[list[OutcomeOut], Field(description="Empty in session mode.")]


def _show(explanation: Explanation, scores: dict[int, list[EvaluationResult]]) -> OutcomeOut:
    status = explanation.status
    return fill(
        OutcomeOut,
        status,
        place=status.state,
        turn=explanation.turn,
        matches=explanation.matches,
        conditions=[VerdictOut(filters.unparse([c]), c.group, holds) for c, holds in explanation.verdicts],
        scores=show_scores(scores.get(status.row_id or 0, [])),
    )


def _how_far(outcome: OutcomeOut) -> tuple[bool, bool, bool, int]:
    is_wanted = outcome.place not in (
        ItemState.NOT_READY,
        ItemState.REPLAY,
        ItemState.NO_MATCH,
        ItemState.SAMPLED_OUT,
    )
    held = sum(verdict.holds for verdict in outcome.conditions)
    is_ready = outcome.place != ItemState.NOT_READY
    return (
        outcome.place == ItemState.IN_ROW,
        is_wanted,
        is_ready and outcome.matches,
        held if is_ready else -1,
    )


@router.get("/datasets/{dataset}/rules/{rule}/explain", response=ExplanationOut)
def explain_session(request: Request, dataset: str, rule: str, session: str) -> ExplanationOut:
    """Each condition's verdict, and where the session is now.

    In message mode `turns` explains each turn, and the top level repeats the one that got furthest.
    """
    found = find_rule(request, dataset, rule)
    explanations = explain(found, find(found.source.sessions.all(), "session", external_id=session))
    scores = scores_by_row(filter(None, (each.status.row_id for each in explanations)))
    outcomes = [_show(each, scores) for each in explanations]
    turns = [outcome for outcome in outcomes if outcome.turn]
    return fill(ExplanationOut, max(outcomes, key=_how_far), session=session, turns=turns)
