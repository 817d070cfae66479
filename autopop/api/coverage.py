"""Endpoints for a dataset's coverage of its sources' topics, and for what its rows stand for."""

from datetime import datetime
from typing import Annotated

from django.core.exceptions import ValidationError
from ninja import Query
from pydantic import BaseModel, Field, StrictInt

from autopop.analysis import coverage, weights
from autopop.api.backfills import BackfillOut, show_backfill
from autopop.api.base import Body, Listing, Out, PageQuery, Request, Router, find
from autopop.api.configs import LabelledCountsOut, find_config
from autopop.api.datasets import find_dataset
from autopop.models import Session, SkippedItem, Topic, TopicStatus
from autopop.teams import flags
from autopop.topics import gaps, jobs

router = Router("Coverage and weights", flag=flags.EVALUATIONS)


class CoverageQuery(BaseModel):
    with_examples: int = Field(
        gaps.SHOWN_GAPS, ge=0, description="How many of the largest gaps get examples."
    )


class GapFill(Body):
    topic: Annotated[StrictInt, Field(ge=1, lt=2**63, description="The `topic` of a gap.")]


class ComparedSourceOut(Out):
    name: str
    status: Annotated[TopicStatus, Field(description="That of its topics.")]
    message: str
    is_compared: Annotated[bool, Field(description="If not, its conversations are in none of the figures.")]


class ExampleOut(Out):
    session_id: str
    text: str


class GapOut(Out):
    topic: int
    name: str
    source: str
    conversations: int
    share: float
    examples: Annotated[
        list[ExampleOut] | None,
        Field(description="What filling the gap would add. Null past `with_examples`."),
    ]


class CoverageOut(Out):
    since: datetime
    until: datetime
    conversations: Annotated[int, Field(description="Those that started in the period.")]
    uncovered: Annotated[int, Field(description="Those whose narrow topic has no current row.")]
    uncovered_share: Annotated[
        float | None, Field(description="Null if there is no conversation to compare.")
    ]
    unassigned: Annotated[int, Field(description="Those with no topic. They are not in `uncovered`.")]
    covered_topics: int
    rows_without_conversation: int
    rows_without_topic: int
    sources: list[ComparedSourceOut]
    gaps: Annotated[list[GapOut], Field(description="The largest first.")]


class RepeatOut(Out):
    source: str
    session_id: str
    turn: int | None
    rule: Annotated[str | None, Field(description="Null if it has since been edited, backfilled or deleted.")]
    similarity: Annotated[float | None, Field(description="Null for a duplicate, whose cells were the same.")]


class WeightedTotalsOut(LabelledCountsOut):
    unscored: int


class WeightedSummaryOut(Out):
    rows: int
    stands_for: Annotated[int, Field(description="Conversations or, in message mode, turns.")]
    caveats: Annotated[list[str], Field(description="Why even these rates are not production's.")]
    evaluators: dict[str, WeightedTotalsOut]


@router.get("/datasets/{dataset}/coverage", response=CoverageOut)
def read_coverage(request: Request, dataset: str, query: Query[CoverageQuery]) -> CoverageOut:
    """The topics of last week's conversations that have no row in the dataset."""
    found = find_dataset(request, dataset)
    figures = coverage.query(found).answer()
    every_gap = figures.gaps()
    examples = gaps.examples(found, [gap.topic for gap in every_gap[: query.with_examples]])
    shown = Session.objects.filter(pk__among=[each.session_id for of in examples.values() for each in of])
    names = dict(shown.values_list("pk", "external_id"))
    by_topic = {
        topic: [ExampleOut(names[pk], text) for pk, text in of if pk in names]
        for topic, of in examples.items()
    }
    sources = [
        ComparedSourceOut(each.name, *jobs.state(each), each.pk in figures.compared_ids)
        for each in figures.sources()
    ]
    shown_gaps = [
        GapOut(topic.pk, topic.name, topic.source.name, conversations, share, by_topic.get(topic.pk))
        for topic, conversations, share in every_gap
    ]
    return CoverageOut.of(figures, sources=sources, gaps=shown_gaps)


@router.post("/datasets/{dataset}/coverage/fill", response={202: BackfillOut})
def fill_gap(request: Request, dataset: str, body: GapFill) -> BackfillOut:
    """Picks the gap's examples into the dataset, with the mapping of its rule."""
    found = find_dataset(request, dataset)
    if (topic := Topic.objects.filter(source__team=request.auth, pk=body.topic).first()) is None:
        raise ValidationError({"topic": "There is no such topic. Read the coverage for the current gaps."})
    return show_backfill(gaps.fill(found, topic))


@router.get("/datasets/{dataset}/rows/{int:row}/skipped", response=Listing[RepeatOut])
def list_repeats(request: Request, dataset: str, row: int, pagination: PageQuery) -> Listing[RepeatOut]:
    """The conversations or turns that the row stands for, apart from its own."""
    found = find_dataset(request, dataset)
    items = weights.repeats(found, [find(found.current_rows(), "row", pk=row).pk])
    named = items.select_related("session__source", "rule").defer("session__metadata", "session__feedback")
    return pagination.listing(named, _show_repeat)


def _show_repeat(item: SkippedItem) -> RepeatOut:
    session, rule = item.session, item.rule.name if item.rule else None
    return RepeatOut.of(item, source=session.source.name, session_id=session.external_id, rule=rule)


@router.get("/datasets/{dataset}/configs/{config}/weighted-summary", response=WeightedSummaryOut)
def read_weighted_summary(request: Request, dataset: str, config: str) -> WeightedSummaryOut:
    """The summary, with each result counted once for every conversation or turn that its row stands for."""
    found = find_config(request, dataset, config)
    figures = weights.summary(found).answer()
    evaluators = {}
    for pk, name in found.evaluators.order_by("pk").values_list("evaluator", "evaluator__name"):
        totals = figures.of(pk)
        shares = totals.labels
        evaluators[name] = WeightedTotalsOut.of(totals, labels=shares.labels, has_more_labels=shares.has_more)
    caveats = weights.caveats(found.dataset)
    return WeightedSummaryOut.of(figures, caveats=caveats, evaluators=evaluators)
