"""Endpoints for rules, for previewing an unsaved rule, and for explaining what a rule did with a session."""

from datetime import datetime
from typing import Annotated, Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from pydantic import Field

from autopop import filters
from autopop.analysis import rule_previews
from autopop.analysis.summaries import scores_by_row
from autopop.api.base import OPTIONAL, Body, Listing, Name, Out, PageQuery, Request, Router, find, key_scope
from autopop.api.datasets import find_dataset
from autopop.api.rows import ScoreOut, show_scores
from autopop.maintenance import deletion
from autopop.models import EvaluationResult, IngestionStatus, KeyScope, Mode, Rule, Source, Team
from autopop.rules import backfills, editing, waiting
from autopop.rules.explain import Explanation, ItemState, explain
from autopop.rules.options import MaxPerGroup, SkipSimilar
from autopop.rules.preview import add_skips, preview
from autopop.teams import flags

router = Router("Rules", flag=flags.AUTO_POPULATE)


class RuleChange(Body):
    name: Name = OPTIONAL
    source: Name = OPTIONAL
    mode: Annotated[Mode, Field(description="It must be the dataset's.")] = OPTIONAL
    filter: Annotated[str, Field(examples=["tags__any=refund,billing&output__contains=sorry"])] = OPTIONAL
    mapping: Annotated[
        dict[str, str], Field(description="A path for each column. Empty means the default cells.")
    ] = OPTIONAL
    quiet_seconds: Annotated[
        int | None, Field(description="By default, or if null, 300 in session mode and 15 in message mode.")
    ] = OPTIONAL
    sample_rate: Annotated[float, Field(description="From 0 to 1, the default.", examples=[1])] = OPTIONAL
    daily_cap: Annotated[
        int | None, Field(description="The most rows in a UTC day. The rest wait. Null means no cap.")
    ] = OPTIONAL
    skip_duplicates: Annotated[
        bool, Field(description="Skip matches whose cells equal an existing row's. False by default.")
    ] = OPTIONAL
    skip_similar: SkipSimilar | None = OPTIONAL
    max_per_group: MaxPerGroup | None = OPTIONAL
    is_enabled: Annotated[bool, Field(description="True by default.")] = OPTIONAL


class NewRule(RuleChange):
    name: Name
    source: Name


class RuleEdit(RuleChange):
    drop_waiting: bool = Field(
        False, description="Leave out the waiting sessions that only the earlier settings would add."
    )


class SkippedTurn(Body):
    session: str
    turn: Annotated[int | None, Field(description="Required in message mode.")] = None


class AddedOut(Out):
    row_id: int


class ResumeOptions(Body):
    skip_ahead: bool = Field(False, description="Skip the sessions that arrived while it was paused.")


class RuleOut(Out):
    id: int
    name: str
    source: str
    mode: Mode
    filter: str
    mapping: dict[str, str]
    quiet_seconds: int
    sample_rate: float
    daily_cap: int | None
    skip_duplicates: bool
    skip_similar: SkipSimilar | None
    max_per_group: MaxPerGroup | None
    is_enabled: bool
    rows_added: int
    last_ingested_at: datetime | None
    last_run_at: datetime | None
    last_run_status: IngestionStatus | None
    last_error: str
    consecutive_failure_count: int
    retry_at: datetime | None
    created_at: datetime


class WaitingOut(Out):
    """The waiting sessions that would give a row under the earlier settings, but not under the new ones."""

    sessions: int
    is_exact: Annotated[bool, Field(description="False if the count is estimated from a sample.")]


class EditedRuleOut(RuleOut):
    waiting: WaitingOut


class ProgressOut(Out):
    read: Annotated[int, Field(description="How many sessions were read.")]
    matched: Annotated[int, Field(description="How many sessions or, in message mode, turns matched.")]
    added: int
    refreshed: int
    duplicates: Annotated[int, Field(description="Left out by `skip_duplicates`.")]
    similar: Annotated[int, Field(description="Left out by `skip_similar`.")]
    in_full_group: Annotated[int, Field(description="Left out by `max_per_group`.")]
    skipped: Annotated[int, Field(description="Left out because they could not be read.")]
    error: str


class ActivityOut(ProgressOut):
    status: IngestionStatus
    is_backfill: bool
    ticks: int
    duration_ms: float
    started_at: datetime
    ended_at: datetime


class DraftRule(RuleChange):
    source: Name
    replaces: Annotated[Name, Field(description="Preview the body as an edit of this rule.")] = OPTIONAL


class SampleOut(Out):
    session_id: str
    turn: int | None
    cells: dict[str, Any]


class PairOut(Out):
    is_skipped: bool
    similarity: float
    session_id: str
    turn: int | None
    text: str
    row_id: Annotated[int | None, Field(description="Null if the other text is of an earlier match.")]
    other_text: str


class SkipsOut(Out):
    repeats: Annotated[int, Field(description="How many matches are duplicates or similar.")]
    in_full_group: int
    is_exact: Annotated[bool, Field(description="False if there was too much text to compare it all.")]
    pairs: Annotated[list[PairOut], Field(description="Those nearest to the threshold, on each side of it.")]


class PreviewOut(Out):
    looked_at: Annotated[int, Field(description="How many of the latest sessions were tried.")]
    since: Annotated[datetime | None, Field(description="When the oldest of them started.")]
    is_everything: bool
    sessions: Annotated[int, Field(description="How many of them match.")]
    rows: Annotated[int, Field(description="How many rows that makes, after sampling and `skips`.")]
    rows_per_day: Annotated[float | None, Field(description="Null if they span too little time to tell.")]
    samples: list[SampleOut]
    skips: Annotated[SkipsOut | None, Field(description="Null without `skip_similar` or `max_per_group`.")]
    overlaps: Annotated[dict[str, int], Field(description="How many of the rows each other rule matches.")]
    waiting: Annotated[WaitingOut | None, Field(description="Null without `replaces`.")]


class ConditionOut(Out):
    condition: str
    group: Annotated[int, Field(description="The filter matches if all conditions of one group hold.")]
    holds: bool


class OutcomeOut(Out):
    turn: int | None
    matches: bool
    conditions: list[ConditionOut]
    place: ItemState
    reason: str
    until: Annotated[datetime | None, Field(description="When the rule stops waiting for it.")]
    row_id: Annotated[int | None, Field(description="Its row, or the one that it duplicates or resembles.")]
    similarity: Annotated[float | None, Field(description="To that row, if it was skipped as similar.")]
    scores: dict[str, ScoreOut]


class ExplanationOut(OutcomeOut):
    session: str
    turns: Annotated[list[OutcomeOut], Field(description="Empty in session mode.")]


def find_rule(request: Request, dataset: str, rule: str) -> Rule:
    return find(_rules(request, dataset), "rule", name=rule)


def named_source(team: Team, name: str) -> Source:
    """Finds a source that the body names. An unknown one is a 422, where one in the path is a 404."""
    source = team.sources.filter(name=name).first()
    if source is None:
        raise ValidationError({"source": f"There is no source “{name}”. Make it first."})
    return source


def _rules(request: Request, dataset: str) -> QuerySet[Rule]:
    return find_dataset(request, dataset).rules.select_related("source")


def _show(rule: Rule) -> RuleOut:
    return RuleOut.of(rule, source=rule.source.name, last_run_status=rule.last_run_status or None)


def changed(team: Team, rule: Rule, body: RuleChange) -> Rule:
    source = named_source(team, body.source) if "source" in body.model_fields_set else None
    return body.apply_to(rule, source=source, **body.model_dump(include={"skip_similar", "max_per_group"}))


def _show_outcome(explanation: Explanation, scores: dict[int, list[EvaluationResult]]) -> OutcomeOut:
    status = explanation.status
    return OutcomeOut.of(
        status,
        place=status.state,
        turn=explanation.turn,
        matches=explanation.matches,
        conditions=[ConditionOut(filters.unparse([c]), c.group, holds) for c, holds in explanation.verdicts],
        scores=show_scores(scores.get(status.row_id or 0, [])),
    )


def _progress_of(outcome: OutcomeOut) -> tuple[bool, bool, bool, int]:
    is_ready = outcome.place != ItemState.NOT_READY
    is_refused = outcome.place in (ItemState.REPLAY, ItemState.NO_MATCH, ItemState.SAMPLED_OUT)
    held = sum(verdict.holds for verdict in outcome.conditions) if is_ready else -1
    return outcome.place == ItemState.IN_ROW, is_ready and not is_refused, is_ready and outcome.matches, held


# This comes first, or the path of a single rule would take "+preview" for a name.
@router.post("/datasets/{dataset}/rules/+preview", response=PreviewOut)
@key_scope(KeyScope.READ)
def preview_rule(request: Request, dataset: str, body: DraftRule) -> PreviewOut:
    """Shows the rows that recent sessions would give. It takes a new rule's body, and saves nothing."""
    target = find_dataset(request, dataset)
    is_edit = "replaces" in body.model_fields_set
    blank = Rule(dataset=target, mode=target.mode)
    rule = target.rules.filter(name=body.replaces).first() if is_edit else blank
    if rule is None:
        raise ValidationError({"replaces": f"There is no rule “{body.replaces}” in {target}."})
    changed(request.auth, rule, body)
    rule.clean_fields(exclude={"name", "quiet_seconds"})
    editing.check(rule, target)
    found, skips = preview(rule), None
    if query := rule_previews.query(rule):
        add_skips(rule, found, figures := query.answer())
        skips = SkipsOut.of(figures, pairs=[PairOut.of(pair) for pair in found.pairs])
    total = found.skips or found
    samples = [SampleOut(each.session["external_id"], each.turn, each.cells) for each in found.samples]
    overlaps = {other.name: shared for other, shared in found.overlaps}
    affected = WaitingOut.of(waiting.count_dropped(rule)) if is_edit else None
    return PreviewOut.of(
        found,
        rows=total.rows,
        rows_per_day=total.rows_per_day,
        skips=skips,
        samples=samples,
        overlaps=overlaps,
        waiting=affected,
    )


@router.get("/datasets/{dataset}/rules", response=Listing[RuleOut])
def list_rules(request: Request, dataset: str, pagination: PageQuery) -> Listing[RuleOut]:
    return pagination.listing(_rules(request, dataset), _show)


@router.post("/datasets/{dataset}/rules", response={201: RuleOut})
def create_rule(request: Request, dataset: str, body: NewRule) -> RuleOut:
    """A rule appends a source's matching sessions, or turns, that change from now on."""
    return _show(editing.save_rule(changed(request.auth, Rule(dataset=find_dataset(request, dataset)), body)))


@router.get("/datasets/{dataset}/rules/{rule}", response=RuleOut)
def read_rule(request: Request, dataset: str, rule: str) -> RuleOut:
    return _show(find_rule(request, dataset, rule))


@router.patch("/datasets/{dataset}/rules/{rule}", response=EditedRuleOut)
@transaction.atomic
def update_rule(request: Request, dataset: str, rule: str, body: RuleEdit) -> EditedRuleOut:
    """An edit changes no row. Waiting sessions that matched before it are still added, unless dropped."""
    # Locked, so that two changes at once cannot undo each other.
    edited = changed(
        request.auth, find(find_dataset(request, dataset).rules.locked(), "rule", name=rule), body
    )
    editing.check(edited, edited.dataset)
    affected = WaitingOut.of(waiting.count_dropped(edited))
    saved = editing.save_rule(edited, drop_waiting=body.drop_waiting)
    return EditedRuleOut.of(_show(saved), waiting=affected)


@router.delete("/datasets/{dataset}/rules/{rule}", response={204: None})
def delete_rule(request: Request, dataset: str, rule: str) -> None:
    """The rows that the rule added stay."""
    deletion.delete_rule(find_rule(request, dataset, rule))


@router.post("/datasets/{dataset}/rules/{rule}/pause", response=RuleOut)
def pause_rule(request: Request, dataset: str, rule: str) -> RuleOut:
    editing.pause(find_rule(request, dataset, rule))
    return read_rule(request, dataset, rule)


@router.post("/datasets/{dataset}/rules/{rule}/resume", response=RuleOut)
def resume_rule(request: Request, dataset: str, rule: str, body: ResumeOptions = ResumeOptions()) -> RuleOut:  # noqa: B008
    """The rule catches up on the sessions that arrived while it was paused, unless `skip_ahead` is set."""
    return _show(editing.resume(find_rule(request, dataset, rule), skip_ahead=body.skip_ahead))


@router.post("/datasets/{dataset}/rules/{rule}/run", response=RuleOut)
def run_rule(request: Request, dataset: str, rule: str) -> RuleOut:
    """Reads a batch of sessions now, without waiting for the next retry after an error.

    With `skip_similar` a worker does that, just after this answers.
    """
    editing.run_now(find_rule(request, dataset, rule))
    return read_rule(request, dataset, rule)


@router.post("/datasets/{dataset}/rules/{rule}/add", response=AddedOut)
def add_skipped(request: Request, dataset: str, rule: str, body: SkippedTurn) -> AddedOut:
    """Adds a session or turn that the rule skipped as a duplicate, as similar, or for a full group."""
    found = find_rule(request, dataset, rule)
    if (session := found.source.sessions.filter(external_id=body.session).first()) is None:
        raise ValidationError({"session": f"There is no session “{body.session}” in {found.source}."})
    return AddedOut(backfills.add_skipped(found, session, turn=body.turn))


@router.get("/datasets/{dataset}/rules/{rule}/history", response=Listing[ActivityOut])
def read_rule_history(
    request: Request, dataset: str, rule: str, pagination: PageQuery
) -> Listing[ActivityOut]:
    """The newest comes first. An item covers an error, a minute, or a period that added no rows."""
    history = find_rule(request, dataset, rule).history.all()
    return pagination.listing(history, ActivityOut.of, order=("-id",))


@router.get("/datasets/{dataset}/rules/{rule}/explain", response=ExplanationOut)
def explain_session(request: Request, dataset: str, rule: str, session: str) -> ExplanationOut:
    """Shows which conditions the session meets, and what the rule has done with it.

    In message mode `turns` explains each turn, and the top level repeats the one that got furthest.
    """
    found = find_rule(request, dataset, rule)
    explanations = explain(found, find(found.source.sessions.all(), "session", external_id=session))
    scores = scores_by_row(filter(None, (each.status.row_id for each in explanations)))
    outcomes = [_show_outcome(each, scores) for each in explanations]
    turns = [outcome for outcome in outcomes if outcome.turn]
    return ExplanationOut.of(max(outcomes, key=_progress_of), session=session, turns=turns)
