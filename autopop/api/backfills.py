"""Endpoints that add past sessions to a dataset, by a rule's backfill or by picking them."""

from datetime import datetime
from typing import Annotated, Self

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from ninja import Query
from pydantic import AfterValidator, BaseModel, Field, model_validator

from autopop.api.base import OPTIONAL, Body, Listing, Name, Out, PageQuery, Request, Router, find
from autopop.api.datasets import find_dataset
from autopop.api.rules import ProgressOut, find_rule, named_source
from autopop.db import clock
from autopop.models import Backfill, BackfillStatus, Mode, Source
from autopop.rules import backfills
from autopop.teams import flags
from autopop.traffic.chat import Identifier

rules_router = Router("Backfills", flag=flags.AUTO_POPULATE)
router = Router("Backfills", flag=flags.EVALUATIONS)


def _in_utc(moment: datetime) -> datetime:
    try:
        return clock.in_utc(moment)
    except OverflowError:
        raise ValueError("Give a time between the years 1 and 9999") from None


UtcDatetime = Annotated[datetime, AfterValidator(_in_utc)]


class Period(BaseModel):
    since: UtcDatetime | None = Field(
        None, description="Sessions that started at or after this. UTC by default."
    )
    until: UtcDatetime | None = Field(None, description="Sessions that started before this.")


class NewBackfill(Body, Period):
    sessions: Annotated[list[Identifier], Field(description="Only these, by id.", fail_fast=True)] = OPTIONAL

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        if self.sessions is not None and (self.since or self.until):
            raise ValueError("Give `sessions` or a period, not both")
        return self


class NewPick(Body):
    source: Name
    sessions: Annotated[list[Identifier], Field(description="Session ids.", fail_fast=True)] = OPTIONAL
    filter: Annotated[str, Field(description="Empty means every session.")] = OPTIONAL
    filter_mode: Mode = Field(Mode.SESSION, description="In message mode, one turn must meet the filter.")

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        if not {"sessions", "filter"} & self.model_fields_set:
            raise ValueError("Give `sessions` or a `filter`")
        return self


class CountOut(Out):
    rows: Annotated[int, Field(description="Matches not yet in the dataset, duplicates included.")]
    is_exact: Annotated[bool, Field(description="False if it is estimated from a part of the period.")]


class BackfillOut(ProgressOut):
    id: int
    status: BackfillStatus
    dataset: str
    source: str
    rule: str | None
    since: datetime | None
    until: datetime | None
    chosen_sessions: Annotated[int | None, Field(description="How many were named by id, if any were.")]
    total: Annotated[int, Field(description="Sessions to read.")]
    created_at: datetime
    finished_at: datetime | None


def _backfills(request: Request) -> QuerySet[Backfill]:
    return Backfill.objects.filter(dataset__team=request.auth).select_related("dataset", "source", "rule")


def _find(request: Request, backfill: int) -> Backfill:
    return find(_backfills(request), "backfill", pk=backfill)


def show_backfill(backfill: Backfill) -> BackfillOut:
    rule = backfill.rule.name if backfill.rule else None
    names = {"dataset": backfill.dataset.name, "source": backfill.source.name, "rule": rule}
    chosen = None if backfill.session_ids is None else backfill.total
    return BackfillOut.of(backfill, chosen_sessions=chosen, **names)


def _session_ids(source: Source, names: list[str]) -> list[int]:
    found = dict(source.sessions.filter(external_id__in=names).values_list("external_id", "pk"))
    if missing := [name for name in names if name not in found]:
        raise ValidationError({"sessions": f"There is no session “{missing[0]}” in {source}. Leave it out."})
    return list(found.values())


@rules_router.get("/datasets/{dataset}/rules/{rule}/backfill", response=CountOut)
def count_backfill(request: Request, dataset: str, rule: str, period: Query[Period]) -> CountOut:
    """How many rows a backfill would add. It changes nothing."""
    return CountOut.of(backfills.count(find_rule(request, dataset, rule), **period.model_dump()))


@rules_router.post("/datasets/{dataset}/rules/{rule}/backfill", response={202: BackfillOut})
def start_backfill(
    request: Request,
    dataset: str,
    rule: str,
    body: NewBackfill = NewBackfill(),  # noqa: B008
) -> BackfillOut:
    """Adds the rule's past matches. It never adds one twice, and the daily cap does not apply."""
    found = find_rule(request, dataset, rule)
    ids = _session_ids(found.source, body.sessions) if "sessions" in body.model_fields_set else None
    return show_backfill(backfills.start(found, since=body.since, until=body.until, session_ids=ids))


@router.post("/datasets/{dataset}/picks", response={202: BackfillOut})
def pick_sessions(request: Request, dataset: str, body: NewPick) -> BackfillOut:
    """Adds sessions once, as they now stand and with the default cells. It needs no rule."""
    target, source = find_dataset(request, dataset), named_source(request.auth, body.source)
    ids = _session_ids(source, body.sessions) if "sessions" in body.model_fields_set else None
    picked = backfills.pick(
        dataset=target, source=source, filter=body.filter or "", filter_mode=body.filter_mode, session_ids=ids
    )
    return show_backfill(picked)


@router.get("/datasets/{dataset}/backfills", response=Listing[BackfillOut])
def list_backfills(request: Request, dataset: str, pagination: PageQuery) -> Listing[BackfillOut]:
    """Lists the dataset's backfills and picks. The newest comes first."""
    found = _backfills(request).filter(dataset=find_dataset(request, dataset))
    return pagination.listing(found, show_backfill, order=("-id",))


@router.get("/backfills/{int:backfill}", response=BackfillOut)
def read_backfill(request: Request, backfill: int) -> BackfillOut:
    return show_backfill(_find(request, backfill))


@router.post("/backfills/{int:backfill}/cancel", response=BackfillOut)
def cancel_backfill(request: Request, backfill: int) -> BackfillOut:
    """The rows that it has added stay."""
    backfills.cancel(_find(request, backfill))
    return show_backfill(_find(request, backfill))
