"""Endpoints for sources and their usage."""

from collections import Counter
from datetime import datetime
from typing import Annotated

from django.conf import settings
from django.db import transaction
from django.db.models import Count
from django.http import Http404
from ninja import Query
from pydantic import BaseModel, Field

from autopop.analysis import usage
from autopop.api.base import OPTIONAL, Body, Listing, Name, Out, PageQuery, Request, Router, find, key_scope
from autopop.maintenance import deletion
from autopop.models import KeyScope, Session, Source, Topic, TopicStatus
from autopop.teams import edits
from autopop.topics import editing
from autopop.topics import jobs as topic_jobs
from autopop.traffic import sources
from autopop.traffic.chat import Timestamp

router = Router("Sources", flag=None)

MOST_USAGE_GROUPS = 10_000


class SourceChange(Body):
    name: Name = OPTIONAL
    retention_days: int | None = OPTIONAL
    topics: bool = OPTIONAL
    naming_provider: Annotated[str, Field(description="It names the topics. Empty is none.")] = OPTIONAL
    naming_model: str = OPTIONAL


class NewSource(SourceChange):
    name: Name


class SourceOut(Out):
    id: int
    name: str
    retention_days: int | None
    topics: bool
    naming_provider: str
    naming_model: str
    session_count: int
    message_count: int
    last_received_at: datetime | None
    created_at: datetime


class UsageQuery(BaseModel):
    by: str = Field("day", description="`day`, `week`, `model` or `metadata.KEY`.")
    since: Timestamp | None = Field(None, description="Only the turns that began at or after this.")
    until: Timestamp | None = Field(None, description="Only the turns that began before this.")
    zone: str = Field("UTC", description="The time zone of days and weeks.")


class UsageOut(usage.UsageSummary, Out, frozen=True):
    currency: str
    next: Annotated[None, Field(description="Always null, because the groups come in one answer.")]


class TopicChange(Body):
    name: str


class TopicMerge(Body):
    into: int = Field(description="The id of the topic to keep, which must be of the same level.")


class TopicOut(Out):
    id: int
    name: str
    parent: Annotated[int | None, Field(description="The id of its broad topic. Null if it is one.")]
    session_count: int


class TopicsOut(Out):
    status: TopicStatus
    message: Annotated[str, Field(description="What the worker is doing, or why it failed.")]
    naming_error: Annotated[str, Field(description="Why the naming provider gave no names, if it failed.")]
    items: list[TopicOut]
    next: Annotated[None, Field(description="Always null, because the topics come in one answer.")]


def find_source(request: Request, name: str) -> Source:
    if source := sources.find(request.auth, name):
        return source
    hint = f'Make it with POST /api/v1/sources and the body {{"name": "{name}"}}.'
    raise Http404("source", f"There is no source “{name}”. {hint}")


@router.get("/sources", response=Listing[SourceOut])
def list_sources(request: Request, pagination: PageQuery) -> Listing[SourceOut]:
    return pagination.listing(request.auth.sources.all(), SourceOut.of)


@router.post("/sources", response={201: SourceOut})
@key_scope(KeyScope.INGEST)
def create_source(request: Request, body: NewSource) -> SourceOut:
    """A source is one chatbot or app that sends traffic."""
    return SourceOut.of(sources.save_source(body.apply_to(Source(team=request.auth))))


@router.get("/sources/{source}", response=SourceOut)
def read_source(request: Request, source: str) -> SourceOut:
    return SourceOut.of(find_source(request, source))


@router.get("/sources/{source}/usage", response=UsageOut)
def read_usage(request: Request, source: str, query: Query[UsageQuery]) -> UsageOut:
    """Turns, tokens, cost and latency. Days and weeks come oldest first, and other groups costliest first."""
    summary = usage.query(find_source(request, source), **dict(query), limit=MOST_USAGE_GROUPS).answer()
    return UsageOut.of(summary, currency=settings.CURRENCY, next=None)


@router.get("/sources/{source}/topics", response=TopicsOut)
def list_topics(request: Request, source: str) -> TopicsOut:
    """Broad and narrow topics, the largest first. Set `topics` on the source to find them."""
    found = find_source(request, source)
    status, message = topic_jobs.state(found)
    naming_error = topic_jobs.naming_error(found)
    topics = list(found.topic_set.current().defer("centre").order_by("pk"))
    sizes = Counter(dict(found.sessions.values_list("topic").annotate(Count("pk")))) if topics else Counter()
    for topic in topics:
        if topic.parent_id:
            sizes[topic.parent_id] += sizes[topic.pk]
    items = [TopicOut(each.pk, each.name, each.parent_id, sizes[each.pk]) for each in topics]
    return TopicsOut(status, message, naming_error, sorted(items, key=lambda item: -item.session_count), None)


@router.patch("/sources/{source}/topics/{int:topic}", response=TopicOut)
def rename_topic(request: Request, source: str, topic: int, body: TopicChange) -> TopicOut:
    """Regrouping keeps this name."""
    found = find(find_source(request, source).topic_set.all(), "topic", pk=topic)
    return _show_topic(editing.rename(found, body.name))


@router.post("/sources/{source}/topics/{int:topic}/merge", response=TopicOut)
def merge_topic(request: Request, source: str, topic: int, body: TopicMerge) -> TopicOut:
    """Answers with the topic that is kept. Filters that name either topic then match both."""
    found = find(find_source(request, source).topic_set.all(), "topic", pk=topic)
    return _show_topic(editing.merge(found, into=body.into))


def _show_topic(topic: Topic) -> TopicOut:
    sessions = topic.sessions if topic.parent_id else Session.objects.filter(topic__parent=topic)
    return TopicOut(topic.pk, topic.name, topic.parent_id, sessions.count())


@router.patch("/sources/{source}", response=SourceOut)
@transaction.atomic
def update_source(request: Request, source: str, body: SourceChange) -> SourceOut:
    return SourceOut.of(sources.save_source(body.apply_to(edits.locked(find_source(request, source)))))


@router.delete("/sources/{source}", response={204: None})
def delete_source(request: Request, source: str) -> None:
    """Deletes its sessions and rules too. The rows that came from it stay in their datasets."""
    deletion.delete_source(find_source(request, source))
