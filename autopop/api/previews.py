from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from django.core.exceptions import ValidationError
from pydantic import Field

from autopop.api.base import OPTIONAL, Name, Request, Router, fill, find_dataset, open_to
from autopop.api.rules import RuleChange, WaitingOut, named_source
from autopop.models import KeyScope, Rule
from autopop.rules import editing, waiting
from autopop.rules.preview import preview
from autopop.teams import flags

router = Router("Rules", flag=flags.AUTO_POPULATE)


class DraftRule(RuleChange):
    source: Name
    replaces: Annotated[Name, Field(description="The rule to preview as an edit of.")] = OPTIONAL


@dataclass
class SampleOut:
    session_id: str
    turn: int | None
    cells: dict[str, Any]


@dataclass
class PreviewOut:
    looked_at: Annotated[int, Field(description="How many of the latest sessions were tried.")]
    since: Annotated[datetime | None, Field(description="When the oldest of them started.")]
    is_everything: bool
    sessions: Annotated[int, Field(description="How many of them match.")]
    rows: Annotated[int, Field(description="How many rows that makes, after sampling.")]
    rows_per_day: Annotated[float | None, Field(description="Null if they span too little time to tell.")]
    samples: list[SampleOut]
    overlaps: Annotated[dict[str, int], Field(description="How many of the rows other rules want too.")]
    waiting: Annotated[WaitingOut | None, Field(description="Null without `replaces`.")]


@router.post("/datasets/{dataset}/rules/+preview", response=PreviewOut)
@open_to(KeyScope.READ)
def preview_rule(request: Request, dataset: str, body: DraftRule) -> PreviewOut:
    """What a rule would make of recent sessions. It takes a new rule's body, and saves nothing."""
    target = find_dataset(request, dataset)
    is_edit = "replaces" in body.model_fields_set
    rule = Rule(dataset=target, mode=target.mode)
    if is_edit:
        try:
            rule = target.rules.get(name=body.replaces)
        except Rule.DoesNotExist:
            raise ValidationError({"replaces": f"There is no rule “{body.replaces}” in {target}."}) from None
    body.apply_to(rule, source=named_source(request, body.source))
    rule.clean_fields(exclude={"name", "quiet_seconds"})
    editing.check(rule, target)
    found = preview(rule)
    samples = [SampleOut(each.session["external_id"], each.turn, each.cells) for each in found.samples]
    overlaps = {other.name: shared for other, shared in found.overlaps}
    affected = fill(WaitingOut, waiting.count_dropped(rule)) if is_edit else None
    return fill(PreviewOut, found, samples=samples, overlaps=overlaps, waiting=affected)
