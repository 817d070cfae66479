from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from ninja import Query
from pydantic import Field

from autopop.api.base import OPTIONAL, Body, Listing, Name, Request, Router, Window, fill, find, find_dataset
from autopop.maintenance import deletion
from autopop.models import IngestionStatus, Mode, Rule, Source
from autopop.rules import editing, waiting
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
        bool, Field(description="Leave out what has just the same cells as a row. False by default.")
    ] = OPTIONAL
    is_enabled: Annotated[bool, Field(description="True by default.")] = OPTIONAL


class NewRule(RuleChange):
    name: Name
    source: Name


class RuleEdit(RuleChange):
    drop_waiting: bool = Field(
        False, description="Leave out the waiting sessions that only the earlier settings would add."
    )


class Resumption(Body):
    skip_ahead: bool = Field(False, description="Leave out what came while it was off.")


@dataclass
class RuleOut:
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
    is_enabled: bool
    rows_added: int
    last_ingested_at: datetime | None
    last_run_at: datetime | None
    last_run_status: IngestionStatus | None
    last_error: str
    consecutive_failure_count: int
    retry_at: datetime | None
    created_at: datetime


@dataclass
class WaitingOut:
    """The waiting sessions that would give a row under the earlier settings, but not under the new ones."""

    sessions: int
    is_exact: Annotated[bool, Field(description="If not, it is scaled up from a sample.")]


@dataclass
class EditedRuleOut(RuleOut):
    waiting: WaitingOut


@dataclass
class ProgressOut:
    read: Annotated[int, Field(description="Sessions.")]
    matched: Annotated[int, Field(description="Sessions or, in message mode, turns.")]
    added: int
    refreshed: int
    duplicates: int
    skipped: int
    error: str


@dataclass
class ActivityOut(ProgressOut):
    status: IngestionStatus
    is_backfill: bool
    ticks: int
    duration_ms: float
    started_at: datetime
    ended_at: datetime


def find_rule(request: Request, dataset: str, rule: str) -> Rule:
    return find(_rules(request, dataset), "rule", name=rule)


def named_source(request: Request, name: str) -> Source:
    """The source that a body names."""
    source = request.auth.sources.filter(name=name).first()
    if source is None:
        raise ValidationError({"source": f"There is no source “{name}”. Make it first."})
    return source


def _rules(request: Request, dataset: str) -> QuerySet[Rule]:
    return find_dataset(request, dataset).rules.select_related("source")


def _show(rule: Rule) -> RuleOut:
    return fill(RuleOut, rule, source=rule.source.name, last_run_status=rule.last_run_status or None)


def _changed(request: Request, rule: Rule, body: RuleChange) -> Rule:
    source = named_source(request, body.source) if "source" in body.model_fields_set else None
    return body.apply_to(rule, source=source)


@router.get("/datasets/{dataset}/rules", response=Listing[RuleOut])
def list_rules(request: Request, dataset: str, window: Query[Window]) -> Listing[RuleOut]:
    return window.listing(_rules(request, dataset), _show)


@router.post("/datasets/{dataset}/rules", response={201: RuleOut})
def create_rule(request: Request, dataset: str, body: NewRule) -> RuleOut:
    """A rule appends a source's matching sessions, or turns, that change from now on."""
    return _show(editing.save_rule(_changed(request, Rule(dataset=find_dataset(request, dataset)), body)))


@router.get("/datasets/{dataset}/rules/{rule}", response=RuleOut)
def read_rule(request: Request, dataset: str, rule: str) -> RuleOut:
    return _show(find_rule(request, dataset, rule))


@router.patch("/datasets/{dataset}/rules/{rule}", response=EditedRuleOut)
@transaction.atomic
def update_rule(request: Request, dataset: str, rule: str, body: RuleEdit) -> EditedRuleOut:
    """An edit changes no row. Waiting sessions that matched before it are still added, unless dropped."""
    # Locked, so that two changes at once cannot undo each other.
    edited = _changed(request, find(find_dataset(request, dataset).rules.locked(), "rule", name=rule), body)
    editing.check(edited, edited.dataset)
    affected = fill(WaitingOut, waiting.count_dropped(edited))
    saved = editing.save_rule(edited, drop_waiting=body.drop_waiting)
    return fill(EditedRuleOut, _show(saved), waiting=affected)


@router.delete("/datasets/{dataset}/rules/{rule}", response={204: None})
def delete_rule(request: Request, dataset: str, rule: str) -> None:
    """The rows that it added stay."""
    deletion.delete_rule(find_rule(request, dataset, rule))


@router.post("/datasets/{dataset}/rules/{rule}/pause", response=RuleOut)
def pause_rule(request: Request, dataset: str, rule: str) -> RuleOut:
    editing.pause(find_rule(request, dataset, rule))
    return read_rule(request, dataset, rule)


@router.post("/datasets/{dataset}/rules/{rule}/resume", response=RuleOut)
def resume_rule(request: Request, dataset: str, rule: str, body: Resumption = Resumption()) -> RuleOut:  # noqa: B008
    """It catches up on what came meanwhile, unless it is to skip ahead."""
    return _show(editing.resume(find_rule(request, dataset, rule), skip_ahead=body.skip_ahead))


@router.post("/datasets/{dataset}/rules/{rule}/run", response=RuleOut)
def run_rule(request: Request, dataset: str, rule: str) -> RuleOut:
    """Reads a batch at once, without waiting out the pause after an error."""
    editing.run_now(find_rule(request, dataset, rule))
    return read_rule(request, dataset, rule)


@router.get("/datasets/{dataset}/rules/{rule}/history", response=Listing[ActivityOut])
def read_rule_history(
    request: Request, dataset: str, rule: str, window: Query[Window]
) -> Listing[ActivityOut]:
    """The newest comes first. An item is an error, a minute's ticks, or a spell that added nothing."""
    history = find_rule(request, dataset, rule).history.all()
    return window.listing(history, lambda activity: fill(ActivityOut, activity), order=("-id",))
