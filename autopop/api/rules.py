from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from ninja import Query
from pydantic import Field

from autopop.api.base import OPTIONAL, Body, Listing, Name, Request, Router, Window, fill, find, find_dataset
from autopop.models import Mode, Rule, TickStatus
from autopop.rules import manage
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
    is_enabled: Annotated[bool, Field(description="True by default.")] = OPTIONAL


class NewRule(RuleChange):
    name: Name
    source: Name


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
    is_enabled: bool
    rows_added: int
    last_ingested_at: datetime | None
    last_run_at: datetime | None
    last_run_status: TickStatus | None
    last_error: str
    consecutive_failure_count: int
    created_at: datetime


def _rules(request: Request, dataset: str) -> QuerySet[Rule]:
    return find_dataset(request, dataset).rules.select_related("source")


def _show(rule: Rule) -> RuleOut:
    return fill(RuleOut, rule, source=rule.source.name, last_run_status=rule.last_run_status or None)


def _save(request: Request, rule: Rule, body: RuleChange) -> RuleOut:
    source = request.auth.sources.filter(name=body.source).first()
    if "source" in body.model_fields_set and source is None:
        raise ValidationError({"source": f"There is no source “{body.source}”. Make it first."})
    return _show(manage.save_rule(body.apply_to(rule, source=source)))


@router.get("/datasets/{dataset}/rules", response=Listing[RuleOut])
def list_rules(request: Request, dataset: str, window: Query[Window]) -> Listing[RuleOut]:
    return window.listing(_rules(request, dataset), _show)


@router.post("/datasets/{dataset}/rules", response={201: RuleOut})
def create_rule(request: Request, dataset: str, body: NewRule) -> RuleOut:
    """A rule appends a source's matching sessions, or turns, that change from now on."""
    return _save(request, Rule(dataset=find_dataset(request, dataset)), body)


@router.get("/datasets/{dataset}/rules/{rule}", response=RuleOut)
def read_rule(request: Request, dataset: str, rule: str) -> RuleOut:
    return _show(find(_rules(request, dataset), "rule", name=rule))


@router.patch("/datasets/{dataset}/rules/{rule}", response=RuleOut)
@transaction.atomic
def update_rule(request: Request, dataset: str, rule: str, body: RuleChange) -> RuleOut:
    """A new filter or mapping affects only the future."""
    # Locked, so that two changes at once cannot undo each other.
    return _save(request, find(find_dataset(request, dataset).rules.locked(), "rule", name=rule), body)


@router.delete("/datasets/{dataset}/rules/{rule}", response={204: None})
def delete_rule(request: Request, dataset: str, rule: str) -> None:
    """The rows that it added stay."""
    manage.delete_rule(find(_rules(request, dataset), "rule", name=rule))
